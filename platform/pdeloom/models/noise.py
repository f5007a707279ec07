"""Frames and latents with errors such as a long rollout gathers, to learn the way back from."""

from collections.abc import Sequence
from typing import Protocol

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import interpolate

# In multiples of the noise on the newest frame.
_OLDER_FRAMES, _TREND, _RIPPLES, _LATENTS = 8, 6, 3, 10
# Along each axis, of the smooth errors.
_KNOTS = (4, 16)


class Noise(Protocol):
    """Gaussian draws [batch, *shape], in units of a typical change per frame."""

    def usual(self, shape: Sequence[int]) -> Tensor: ...

    def rare(self, shape: Sequence[int]) -> Tensor:
        """Next to nothing for most samples, and more than usual for a few."""


def noisy_frames(
    frames: Float[Tensor, "batch time field *grid"], change: Float[Tensor, " field"], noise: Noise
) -> Tensor:
    (count, fields, *grid), ones = frames.shape[1:], [1] * (frames.ndim - 3)
    change, draws = change.view(-1, *ones), noise.usual(frames.shape[1:])
    if count == 1:
        return frames + draws * change
    # A model that sees how frames change learns to carry that on, with its own errors at every
    # scale. It looks to the state instead once the older frames are unreliable.
    draws[:, :-1] *= _OLDER_FRAMES
    draws += noise.rare((1, fields, *ones))
    for knots in _KNOTS:
        coarse = noise.rare((fields, *[knots] * len(grid)))
        mode = ("linear", "bilinear", "trilinear")[len(grid) - 1]
        draws += interpolate(coarse, grid, mode=mode)[:, None]
    trend = _TREND * noise.usual((1, 1, *ones)) * (frames - frames[:, -1:])
    # Ripples of the grid's own size start, and grow, where the field changes fastest.
    ripples = _RIPPLES * noise.rare(frames.shape[1:]) * frames[:, -2:].diff(dim=1)
    return torch.addcmul(frames + trend + ripples, draws, change)


def noisy_latents(latents: Tensor, change: Tensor, noise: Noise) -> Tensor:
    return latents + _LATENTS * change.mean() * noise.usual(latents.shape[1:])
