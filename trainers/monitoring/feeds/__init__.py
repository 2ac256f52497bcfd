"""Whether the input still arrives whole."""
