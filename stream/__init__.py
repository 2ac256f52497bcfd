"""Events, log readers and atomic storage: what every other part stands on."""
