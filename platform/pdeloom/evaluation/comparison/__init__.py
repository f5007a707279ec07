"""Several models, and baselines that need no training, on the same frames."""
