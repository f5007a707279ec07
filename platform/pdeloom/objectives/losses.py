"""Losses between normalised frames [sample, step, field, *grid]. Each is a mean over samples."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Self

import torch
from pydantic import AfterValidator
from torch import Tensor

from pdeloom.base.errors import UsageError, suggest
from pdeloom.base.source_code import REFERENCE, blamed_on, users_object
from pdeloom.fields.masks import mean
from pdeloom.models.interface import Context


@dataclass(frozen=True, kw_only=True)
class LossContext(Context):
    """The model's `Context`, with what a loss or a metric needs to know of the frames it is given.

    Attributes:
        weights: How much each value counts, shaped like the frames: by the area of its cell, and 0
            if it is masked or at the edge of a crop. None if all count alike.
        spacing: The size of the frames' cells along each axis.
        periodic: Whether the frames wrap around along each axis.
    """

    weights: Tensor | None
    spacing: tuple[float, ...]
    periodic: tuple[bool, ...]

    @classmethod
    def of(cls, context: Context, frames: Tensor, factor: int, weights: Tensor | None) -> Self:
        """Extend `context` for `frames` (coarsened by `factor`, or a crop) with `weights`."""
        grid = context.description.grid
        axes = zip(grid.periodic, grid.shape, frames.shape[3:], strict=True)
        return cls(
            **vars(context),
            weights=weights,
            spacing=tuple(factor * size for size in grid.spacing),
            periodic=tuple(wraps and side * factor == whole for wraps, whole, side in axes),
        )


Loss = Callable[[Tensor, Tensor, LossContext], Tensor]


def relative_l2(prediction: Tensor, truth: Tensor, context: LossContext) -> Tensor:
    # A sample that sits at its source's mean has no size of its own to divide by.
    return _relative(prediction, truth, context.weights, 1e-2).mean()


def relative_change(prediction: Tensor, truth: Tensor, context: LossContext) -> Tensor:
    """Of frames less the history's last. The root keeps hard samples from dominating."""
    return (_relative(prediction, truth, context.weights, 1e-3) + 1e-4).sqrt().mean()


def h1(prediction: Tensor, truth: Tensor, context: LossContext) -> Tensor:
    """The relative error in the Sobolev norm H¹, with the domain's longest side as unit length."""
    length = max(high - low for low, high in context.description.grid.domain)
    terms, weights = [torch.stack([prediction, truth])], [context.weights]
    for dim, (spacing, wraps) in enumerate(
        zip(context.spacing, context.periodic, strict=True), -len(context.spacing)
    ):
        count = truth.shape[dim] - (not wraps)
        differences = (terms[0].roll(-1, dim) - terms[0]).narrow(dim, 0, count)
        terms.append(differences * (length / spacing))
        if (own := context.weights) is not None:
            weights.append(torch.minimum(own, own.roll(-1, dim)).narrow(dim, 0, count))
    predicted, true = torch.cat([term.flatten(2) for term in terms], 2)
    flat = [one.flatten(1) for one in weights if one is not None]
    return _relative(predicted, true, torch.cat(flat, 1) if flat else None, 1e-2).mean()


def _relative(prediction: Tensor, truth: Tensor, weights: Tensor | None, least: float) -> Tensor:
    error, truth = (prediction - truth).flatten(1), truth.flatten(1)
    total: Tensor | int = truth.shape[1]
    if weights is not None:
        weights = weights.flatten(1)
        error, truth = (torch.where(weights > 0, x, 0) * weights.sqrt() for x in (error, truth))
        total = weights.sum(1)
    return error.norm(dim=1) / truth.norm(dim=1).clamp(min=least * total**0.5)


def mse(prediction: Tensor, truth: Tensor, context: LossContext) -> Tensor:
    squares, weights = (prediction - truth).square().flatten(1), context.weights
    return mean(squares, None if weights is None else weights.flatten(1)).mean()


LOSSES: dict[str, Loss] = {
    "relative_l2": relative_l2,
    "mse": mse,
    "relative_change": relative_change,
    "h1": h1,
}
DEFAULT_LOSS = "relative_l2"


def _known(name: str) -> str:
    if name not in LOSSES and not REFERENCE.fullmatch(name):
        raise ValueError(
            f"there is no loss '{name}'. {suggest(name, LOSSES)} Write your own as module:function."
        )
    return name


LossName = Annotated[str, AfterValidator(_known)]


def loss_function(name: str) -> Loss:
    """A built-in one, or a user's loss or metric, whose result is checked."""
    if name in LOSSES:
        return LOSSES[name]
    function = users_object(name)

    def checked(prediction: Tensor, truth: Tensor, context: LossContext) -> Tensor:
        if isinstance(function, torch.nn.Module):
            function.to(truth.device)
        with blamed_on(name):
            value = torch.as_tensor(function(prediction.to(truth.dtype), truth, context))
        if value.numel() != 1 or value.is_complex():
            raise UsageError(
                f"{name} returned {value.dtype} of shape {list(value.shape)}. Return one real "
                "number, such as the mean over the batch."
            )
        if prediction.requires_grad and not value.requires_grad:
            raise UsageError(
                f"The loss {name} has no gradient. Compute it from the prediction with torch, "
                "without .item(), .detach() or NumPy."
            )
        return value.reshape(())

    return checked
