"""What a model has learned, and why it predicts what it does."""
