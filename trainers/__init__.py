"""Incremental models, bandit posteriors and the trainer that updates them."""
