"""Storing, auditing and splitting an import."""
