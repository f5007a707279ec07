"""What a window shows of each field, in units of its own, so that no source's statistics matter.

Each field of each sample is a stream, and here its points lie along one axis.
"""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from pdeloom.fields.description import Grid
from pdeloom.fields.masks import mean
from pdeloom.models.in_context.fitting import fitted_bends
from pdeloom.models.layers.derivatives import DERIVATIVES, derivatives

FRAMES = 4
# The newest frame, its three differences in time, and how two fits differ from extrapolation.
POOLED = FRAMES + 2
# Those, and the derivatives of the first three.
LOCAL = POOLED + 3 * DERIVATIVES
# Of each difference and derivative, and of what the two fits leave unexplained.
SIZES = LOCAL - 1
# Of a field's size: what float32 holds below this is rounding.
_ROUNDING = 5e-7


class Reading(NamedTuple):
    local: Float[Tensor, "stream local *grid"]
    sizes: Float[Tensor, "stream size"]
    # At the next frame, and the size of what may be wrong with it.
    guess: Float[Tensor, "stream *grid"]
    doubt: Float[Tensor, "stream *ones"]


def read(
    window: Float[Tensor, "batch time field *grid"],
    grid: Grid,
    valid: Bool[Tensor, "batch field *grid"] | None,
    learning: bool,
) -> Reading:
    """In `learning`, no gradient passes through sizes and fits, where it would be mostly noise."""
    held = Tensor.detach if learning else Tensor.contiguous
    frames = window.transpose(1, 2).flatten(0, 1).flatten(2)
    if lacking := FRAMES - frames.shape[1]:
        frames = torch.cat([frames[:, :1].expand(-1, lacking, -1), frames], 1)
    weights = None if valid is None else valid.flatten(0, 1).flatten(1)[:, None].to(frames.dtype)
    level = mean(frames[:, -1:], weights)[..., None]
    anomalies = frames[:, -2:] - level if weights is None else (frames[:, -2:] - level) * weights
    changes = frames.diff(dim=1)
    bends = changes.diff(dim=1)
    # [stream, the frame before and the newest, the state and its two differences, point]
    both = torch.stack([anomalies, changes[:, 1:], bends], 2)
    slopes = derivatives(both.flatten(1, 2), grid, grid.shape).unflatten(2, (2, 3)).movedim(2, 1)
    local = torch.cat([both[:, 1], bends.diff(dim=1), slopes[:, 1].flatten(1, 2)], 1)
    power = held(local).square().mean(2, True)
    size = (power + _ROUNDING**2 * (power[:, :1] + held(level) ** 2) + 1e-24).sqrt()
    first, second, third = size[:, 1:FRAMES, None].unbind(1)

    fits, left = fitted_bends(both, slopes, size[:, :3], grid, window.shape[2], held)
    doubt = (first**-2 + second**-2 + third**-2).rsqrt()
    # Plain extrapolation trusts each difference as far as the next one is smaller.
    straight, curved = 1 / (1 + (second / first) ** 4), 1 / (1 + (third / second) ** 4)
    plain = (straight - 1) * changes[:, -1:] + straight * curved * bends[:, -1:]
    # A fit is mostly far better, but may feed on its own ripples, so the network must vouch for it.
    fits = 8 * ((fits - plain) / doubt / 8).tanh()
    local = local / size
    local = torch.cat([local[:, :FRAMES], fits, local[:, FRAMES:]], 1)
    # A derivative is measured against what it is taken of, and a difference against the one before.
    ratios = torch.cat([size[:, 1:] / size[:, :3].repeat(1, 1 + DERIVATIVES, 1), left], 1)
    return Reading(
        local.unflatten(2, grid.shape),
        ratios[..., 0].clamp(2.5e-3, 20).log() / 2,
        (frames[:, -1] + changes[:, -1] + plain[:, 0]).unflatten(1, grid.shape),
        doubt.view(-1, *[1] * grid.ndim),
    )
