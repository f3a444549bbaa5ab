apiVersion: v2
name: gpu-control-plane
description: A truthful record of every NVIDIA card in a cluster, and control over who gets it
type: application
version: 0.1.0
appVersion: 0.1.0
