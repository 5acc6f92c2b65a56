"""Runs a model over a source: the one loop behind replay and consume, and the single pass behind scan."""
