"""Makes GPU pods tolerate our taint: the decision, the webhook and its certificate."""
