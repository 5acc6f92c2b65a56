"""The model file: its format, its atomic write and its lock."""
