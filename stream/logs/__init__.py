"""Log files and attribute tables, read as sorted Arrow batches of events."""
