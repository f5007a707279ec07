"""Solvers as a user would bring them."""

import numpy as np


def damped(u, dt):
    return u * (1 - 0.1 * dt)


def decay(u, dt, rate):
    assert isinstance(u, np.ndarray)
    return u * np.exp(-np.reshape(rate, (-1, 1, 1)) * dt)


def misshapen(u, dt):
    return u[:, 0]
