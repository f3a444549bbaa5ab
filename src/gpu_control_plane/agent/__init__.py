"""The node agent: what each card is, whether it is well, and who holds it."""
