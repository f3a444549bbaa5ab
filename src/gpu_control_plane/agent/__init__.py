"""The node agent: what each card is, whether it is well, who holds it, and who may get it."""
