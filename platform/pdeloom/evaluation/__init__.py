"""Metrics, plots and reports of autoregressive rollouts."""
