"""Reads the YAML and JSON files that users hand us, within stated limits."""
