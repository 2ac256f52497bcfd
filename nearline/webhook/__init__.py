"""Telling a receiver of each alert that a run has committed."""
