"""Exploration: the bandits' policies, and slates with exact propensities."""
