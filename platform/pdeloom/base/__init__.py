"""Errors, settings, storage and progress reporting, used by every other layer."""
