"""Counting the users at the end of each period."""
