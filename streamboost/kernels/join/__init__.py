"""The join of labels to their records. `pairing` is the way in, and `tables` gives the shape of its state."""
