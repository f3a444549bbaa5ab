"""Pure decisions: sources -> snapshot -> plan. Nothing here does I/O or reads a clock."""
