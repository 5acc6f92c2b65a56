"""A model: the join, the encoder, the engine and the metrics as one, its frozen form, and the file of either."""
