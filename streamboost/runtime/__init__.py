"""What commands share: the loop that learns, the loop that only predicts, their options and their checkpoints."""
