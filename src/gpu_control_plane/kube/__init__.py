"""A small Kubernetes client and the machinery of a controller. It knows nothing of GPUs."""
