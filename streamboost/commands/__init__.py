"""One file for each command, as a function that Python can call."""
