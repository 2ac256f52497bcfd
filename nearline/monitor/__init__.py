"""The dashboard, and the report that is the same page in one file."""
