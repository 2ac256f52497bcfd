"""Whether the models predict as well as they did."""
