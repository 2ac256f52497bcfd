"""A streaming near-line pipeline for recommenders."""
