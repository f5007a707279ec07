"""Several models, and rivals that need no training, on the same frames."""
