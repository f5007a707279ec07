"""Searching over a config's settings with Optuna, on Ray Tune."""

import optuna

optuna.logging.set_verbosity(optuna.logging.ERROR)
