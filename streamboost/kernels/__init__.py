"""Compiled loops: arrays in, arrays out. They never allocate, and they check no bounds."""
