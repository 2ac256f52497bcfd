"""What the trainer measures of the stream and of its models, and the alerts it raises."""
