"""Architectures behind one interface."""
