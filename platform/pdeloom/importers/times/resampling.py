"""Frames at even times, interpolated from those that a file has."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from pdeloom.data.audit.values import FILL

# [trajectory, time, ...] of a run's own frames, from a first to an end.
Read = Callable[[int, int], np.ndarray]

# Frames so unevenly spaced that a cubic would magnify their noise by more than this get a line.
_MAX_GAIN = 3
_CHECKED_FRAMES = 24


@dataclass(frozen=True)
class Stencil:
    """Each new frame as a weighted sum of four of the run's own."""

    own_times: np.ndarray
    # Both [new frame, 4], with the nearest frame first.
    frames: np.ndarray
    weights: np.ndarray

    @classmethod
    def cubic(cls, times: np.ndarray, wanted: np.ndarray) -> Self:
        """Through the two frames on either side. A frame that is at a wanted time is kept as is."""
        count = len(times)
        before = (np.searchsorted(times, wanted, "right") - 1).clip(0, max(count - 2, 0))
        frames = np.minimum(before[:, None] + [0, 1, 0, 1], count - 1)
        weights, around = np.zeros(frames.shape), frames
        if count > 1:
            weights[:, :2] = _lagrange(times[frames[:, :2]], wanted)
        if count > 3:
            around = (before - 1).clip(0, count - 4)[:, None] + np.arange(4)
            cubic = _lagrange(times[around], wanted)
            is_stable = abs(cubic).sum(1, keepdims=True) <= _MAX_GAIN
            frames, weights = (
                np.where(is_stable, around, frames),
                np.where(is_stable, cubic, weights),
            )
        order = np.argsort(-weights, 1, kind="stable")
        frames, weights = (np.take_along_axis(one, order, 1) for one in (frames, weights))
        is_own = abs(weights[:, 1:]).sum(1, keepdims=True) < 1e-5
        return cls(times, np.where(is_own, frames[:, :1], frames), weights)

    def apply(self, read: Read, start: int, stop: int, space: int) -> np.ndarray:
        """The new frames from `start` to `stop`, whose last `space` axes are the grid's."""
        needed, places = np.unique(self.frames[start:stop], return_inverse=True)
        stretches = np.split(needed, 1 + np.flatnonzero(np.diff(needed) > 1))
        own = np.concatenate([read(int(s[0]), int(s[-1]) + 1) for s in stretches], 1)
        taps = [own[:, place] for place in places.reshape(-1, 4).T]
        weights = self.weights[start:stop].T.reshape(4, -1, *[1] * (own.ndim - 2))
        with np.errstate(invalid="ignore", over="ignore"):
            # As differences, so that a value that stays is kept to the last bit.
            values = taps[0] + sum(w * (t - taps[0]) for w, t in zip(weights, taps, strict=True))
        # A cubic overshoots at a front, and would pass a field's bounds.
        over = tuple(range(own.ndim - space, own.ndim))
        low = np.fmin.reduce([np.fmin.reduce(tap, over, keepdims=True) for tap in taps])
        high = np.fmax.reduce([np.fmax.reduce(tap, over, keepdims=True) for tap in taps])
        values = values.clip(low, high)
        for tap in taps:
            values = np.where(np.abs(tap) > FILL, tap, values)
        return values.astype(own.dtype)

    def errors(self, read: Read, space: int) -> np.ndarray:
        """[frame, 2, field] of some own frames: the mean square error if left out, and variance."""
        inner, found = range(1, len(self.own_times) - 1), []
        for frame in inner[:: -(-len(inner) // _CHECKED_FRAMES) or 1]:
            others = np.delete(np.arange(len(self.own_times)), frame)
            without = self.cubic(self.own_times[others], self.own_times[[frame]])
            stencil = Stencil(self.own_times, others[without.frames], without.weights)
            truth = np.ma.masked_outside(read(frame, frame + 1)[0, 0].astype(float), -FILL, FILL)
            error = np.ma.masked_invalid(stencil.apply(read, 0, 1, space)[0, 0] - truth)
            truth = np.ma.masked_invalid(truth).reshape(len(truth), -1)
            found.append([np.square(error).reshape(len(truth), -1).mean(1), truth.var(1)])
        return np.ma.filled(np.ma.array(found), 0)


def error_note(errors: list[np.ndarray], names: tuple[str, ...]) -> str:
    """From `Stencil.errors` of some runs."""
    if not (errors := [one for one in errors if len(one)]):
        return "There are too few frames to measure the error of resampling."
    squares, variances = np.concatenate(errors).swapaxes(0, 1)
    relative = squares / np.where(variances.any(0), variances.mean(0), np.inf)
    field = int(relative.mean(0).argmax())
    return (
        f"Resampling has an error of {100 * relative[:, field].mean() ** 0.5:.2g}% of the standard "
        f"deviation of '{names[field]}' on average, and {100 * relative.max() ** 0.5:.2g}% at "
        f"worst. That is measured on {len(squares)} frames, each left out and interpolated from "
        "its neighbours, so the stored frames' error is smaller."
    )


def _lagrange(nodes: np.ndarray, at: np.ndarray) -> np.ndarray:
    """The weights of the polynomial through each row of nodes."""
    same = np.eye(nodes.shape[1], dtype=bool)
    apart = np.where(same, 1, nodes[:, :, None] - nodes[:, None])
    return np.where(same, 1, (at[:, None] - nodes)[:, None] / apart).prod(2)
