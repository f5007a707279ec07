"""Errors of predicted frames, in physical units."""

import torch
from jaxtyping import Float
from torch import Tensor

# A frame whose spread is below this share of its size is constant but for float32's rounding.
_FLAT = 1e-6


def relative_l2(
    prediction: Float[Tensor, "trajectory ..."], truth: Float[Tensor, "trajectory ..."]
) -> Float[Tensor, " trajectory"]:
    """Per trajectory, over all its frames, fields and points. Infinite after a blow-up."""
    truth = truth.double()
    error = (prediction - truth).flatten(1).norm(dim=1).nan_to_num(torch.inf, torch.inf)
    return ratio(error, truth.flatten(1).norm(dim=1))


def ratio(error: Tensor, size: Tensor) -> Tensor:
    # A truth of zeros has no size, so any error counts as the whole of it.
    return torch.where(size > 0, error / size, torch.where(error.isinf(), error, error.sign()))


def mean_square(x: Float[Tensor, "... point"]) -> Float[Tensor, "..."]:
    """Infinite where any value is not finite."""
    return x.square().mean(-1).nan_to_num(torch.inf, torch.inf)


def correlation(
    prediction: Float[Tensor, "... point"], truth: Float[Tensor, "... point"]
) -> Float[Tensor, "..."]:
    """Pearson's. Two constant frames give 1; one constant frame, or one not finite, gives 0."""
    a, b = (x - x.mean(-1, keepdim=True) for x in (prediction, truth))
    spread_a, spread_b = a.norm(dim=-1), b.norm(dim=-1)
    flat_a = spread_a <= _FLAT * prediction.norm(dim=-1)
    flat_b = spread_b <= _FLAT * truth.norm(dim=-1)
    pearson = ((a * b).sum(-1) / (spread_a * spread_b)).nan_to_num(0, 0, 0).clamp(-1, 1)
    return torch.where(flat_a | flat_b, (flat_a & flat_b).to(pearson), pearson)
