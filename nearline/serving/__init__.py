"""Answering requests from a run's releases and user state."""
