"""A number in [0, 1) for each trajectory, which depends on its own values and on nothing else."""

from collections.abc import Iterable

import numpy as np
from xxhash import xxh3_64_intdigest


def fingerprint_of(frame: np.ndarray) -> float:
    """Of float32 [field, ...]: the same in any order of the fields, and without their NaN."""
    total = sum(xxh3_64_intdigest(field[field == field].data) for field in frame)
    return total % 2**53 / 2**53


def first_change(frames: Iterable[np.ndarray]) -> float | None:
    """The fingerprint of the first frame that differs from the start, if one does.

    Runs often share their initial state, and a run's later frames come and go as it is continued.
    """
    marks = map(fingerprint_of, frames)
    start = next(marks)
    return next((mark for mark in marks if mark != start), None)
