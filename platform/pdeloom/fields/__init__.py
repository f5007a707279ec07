"""Grids, the fields that live on them, and operations that respect their staggering."""
