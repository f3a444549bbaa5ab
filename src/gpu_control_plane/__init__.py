"""GPU Control Plane offers commands and Kubernetes resources. It is not a Python library."""
