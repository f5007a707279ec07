"""Errors, settings, storage and progress: what every other layer stands on."""
