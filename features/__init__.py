"""The label join, point-in-time features and lifecycle pseudo-labels."""
