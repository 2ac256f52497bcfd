"""The `funnel` axis: from logits given each parent task to probabilities and losses."""
