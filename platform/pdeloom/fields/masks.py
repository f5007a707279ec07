"""Points that hold no data. In frames they are NaN, which moves with the frames at no cost."""

import math
import zlib
from base64 import b64decode
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from pdeloom.fields.description import Description


def over_valid(linear: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """A weighted mean, such as coarsening, of the valid points alone; NaN where it has none."""
    valid = ~x.isnan()
    share = linear(valid.to(x.dtype))
    return torch.where(
        share > 0, linear(torch.where(valid, x, 0)) / share.clamp(min=1e-9), math.nan
    )


def mean(x: Tensor, weights: Tensor | None) -> Tensor:
    """Over the last axis. Values of weight 0 play no part, whatever they are."""
    if weights is None:
        return x.mean(-1)
    return (torch.where(weights > 0, x, 0) * weights).sum(-1) / weights.sum(-1).clamp(min=1e-30)


def spatial_mean(x: Tensor, source: Description) -> Tensor:
    """Of [..., x(, y)] on the source's grid: by area if it has a latitude, and without NaN."""
    x, areas = x.flatten(-source.grid.ndim), source.areas
    weights = (~x.isnan()).to(x.dtype)
    return mean(x, weights if areas is None else weights * torch.from_numpy(areas.ravel()).to(x))


def unpack_mask(text: str, shape: tuple[int, ...]) -> np.ndarray:
    size = math.prod(shape)
    packed = zlib.decompressobj().decompress(b64decode(text), -(-size // 8))
    return np.unpackbits(np.frombuffer(packed, np.uint8), count=size).reshape(shape).astype(bool)
