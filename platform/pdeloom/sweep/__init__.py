"""Searching over a config's settings with Optuna, on Ray Tune."""
