"""Losses between normalised frames [sample, ...]. Each is a mean over the samples."""

from collections.abc import Callable
from typing import Literal

from torch import Tensor

LossName = Literal["relative_l2", "mse"]


def relative_l2(prediction: Tensor, truth: Tensor) -> Tensor:
    prediction, truth = prediction.flatten(1), truth.flatten(1)
    # A sample that sits at its source's mean has no size of its own to divide by.
    floor = 1e-2 * truth.shape[1] ** 0.5
    return ((prediction - truth).norm(dim=1) / truth.norm(dim=1).clamp(min=floor)).mean()


def mse(prediction: Tensor, truth: Tensor) -> Tensor:
    return (prediction - truth).square().mean()


LOSSES: dict[LossName, Callable[[Tensor, Tensor], Tensor]] = {
    "relative_l2": relative_l2,
    "mse": mse,
}
