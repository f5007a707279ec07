"""Losses between normalised frames [sample, ...], with a weight for each value or None.

Each is a mean over the samples.
"""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from pdeloom.fields.masks import mean

LossName = Literal["relative_l2", "mse", "relative_change"]


def relative_l2(prediction: Tensor, truth: Tensor, weights: Tensor | None = None) -> Tensor:
    # A sample that sits at its source's mean has no size of its own to divide by.
    return _relative(prediction, truth, weights, 1e-2).mean()


def relative_change(prediction: Tensor, truth: Tensor, weights: Tensor | None = None) -> Tensor:
    """Of frames less the history's last. The root gives easy samples a say beside hard ones."""
    return (_relative(prediction, truth, weights, 1e-3) + 1e-4).sqrt().mean()


def _relative(prediction: Tensor, truth: Tensor, weights: Tensor | None, least: float) -> Tensor:
    error, truth = (prediction - truth).flatten(1), truth.flatten(1)
    total: Tensor | int = truth.shape[1]
    if weights is not None:
        weights = weights.flatten(1)
        error, truth = (torch.where(weights > 0, x, 0) * weights.sqrt() for x in (error, truth))
        total = weights.sum(1)
    return error.norm(dim=1) / truth.norm(dim=1).clamp(min=least * total**0.5)


def mse(prediction: Tensor, truth: Tensor, weights: Tensor | None = None) -> Tensor:
    squares = (prediction - truth).square().flatten(1)
    return mean(squares, None if weights is None else weights.flatten(1)).mean()


LOSSES: dict[LossName, Callable[[Tensor, Tensor, Tensor | None], Tensor]] = {
    "relative_l2": relative_l2,
    "mse": mse,
    "relative_change": relative_change,
}
