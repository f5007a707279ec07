"""Datasets in other programs' layouts."""
