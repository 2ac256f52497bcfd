"""Prometheus metrics of a run and of its roles. Nothing here loads torch."""
