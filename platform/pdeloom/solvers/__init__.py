"""Numerical solvers: one file per equation, on shared integrators."""
