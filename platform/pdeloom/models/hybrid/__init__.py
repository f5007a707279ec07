"""A coarse solver's step, then a learned correction."""
