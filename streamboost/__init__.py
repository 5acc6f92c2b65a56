"""Gradient-boosted trees that learn from data that never stops arriving."""
