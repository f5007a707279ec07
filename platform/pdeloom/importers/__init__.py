"""Readers that turn users' simulation files into datasets."""
