"""Times in which a task's labels cannot be trusted."""
