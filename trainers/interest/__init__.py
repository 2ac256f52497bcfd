"""The `interest` axis: from the history and the candidate to a vector."""
