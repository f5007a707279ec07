"""Errors of a rollout, and pictures of it."""
