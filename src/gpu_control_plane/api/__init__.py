"""Our resources, settings and names. module/crds/ is generated from this package."""
