"""The `backbone` axis: from the inputs `[B, in]` to a vector for each task `[T, B, out]`."""
