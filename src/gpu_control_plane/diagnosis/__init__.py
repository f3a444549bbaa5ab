"""Pure answers to "why is this GPU not usable?", from what the inventory's own plan finds."""
