"""Masked points, which are stored as NaN in the frames, and means that ignore them."""

import math
import zlib
from base64 import b64decode
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pdeloom.fields.description import Description


def average_valid(linear: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply an averaging operator, such as coarsening, to valid points only; NaN if none."""
    valid = ~x.isnan()
    share = linear(valid.to(x.dtype))
    return torch.where(
        share > 0, linear(torch.where(valid, x, 0)) / share.clamp(min=1e-9), math.nan
    )


def mean(x: Tensor, weights: Tensor | None) -> Tensor:
    """The weighted mean over the last axis. Values of weight 0 are ignored, even NaN."""
    if weights is None:
        return x.mean(-1)
    return (torch.where(weights > 0, x, 0) * weights).sum(-1) / weights.sum(-1).clamp(min=1e-30)


def spatial_mean(x: Tensor, source: Description) -> Tensor:
    """The mean of [..., x(, y)] over space, ignoring NaN; area-weighted if there is a latitude."""
    x, areas = x.flatten(-source.grid.ndim), source.areas
    weights = (~x.isnan()).to(x.dtype)
    return mean(x, weights if areas is None else weights * torch.from_numpy(areas.ravel()).to(x))


def unpack_mask(text: str, shape: tuple[int, ...]) -> np.ndarray:
    size = math.prod(shape)
    packed = zlib.decompressobj().decompress(b64decode(text), -(-size // 8))
    return np.unpackbits(np.frombuffer(packed, np.uint8), count=size).reshape(shape).astype(bool)
