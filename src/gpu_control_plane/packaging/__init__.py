"""Builds what we ship from the source: the generated files of module/, the hooks, the bundle."""
