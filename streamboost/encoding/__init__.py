"""Records and frames to the engine's matrix."""
