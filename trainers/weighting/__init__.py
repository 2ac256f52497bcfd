"""The `weighting` axis: how much each task of each sample counts in the loss."""
