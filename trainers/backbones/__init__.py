"""The `backbone` axis: from the inputs `[in, B]` to a vector for each task `[T, out, B]`."""
