"""The steps of a plan. Each takes a Draft and returns one; `plan.STEPS` gives their order."""
