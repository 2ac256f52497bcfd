"""Whether users have changed since the reference, and which of them."""
