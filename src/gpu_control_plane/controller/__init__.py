"""The effects: watch the cluster, apply plans, serve metrics."""
