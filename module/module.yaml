name: gpu-control-plane
stage: Experimental
weight: 960
namespace: d8-gpu-control-plane
subsystems: [infrastructure]
tags: [gpu, nvidia]
descriptions:
  en: Records every NVIDIA card, says why one is unusable, and keeps ordinary pods off GPU nodes.
  ru: Ведёт учёт карт NVIDIA, объясняет, почему карта недоступна, и не пускает обычные поды на узлы с GPU.
# NFD may be installed outside Deckhouse, so a hook checks for it instead of `modules`.
requirements:
  deckhouse: ">= 1.71"
  kubernetes: ">= 1.30"
disable:
  confirmation: true
  message: GPU nodes lose their taint and their device plugin, so new pods cannot get a GPU. Running pods stay.
