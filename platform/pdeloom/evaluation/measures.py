"""Errors of predicted frames, in physical units."""

import torch
from jaxtyping import Float
from torch import Tensor


def relative_l2(
    prediction: Float[Tensor, "trajectory ..."], truth: Float[Tensor, "trajectory ..."]
) -> Float[Tensor, " trajectory"]:
    """Per trajectory, over all its frames, fields and points. Infinite after a blow-up."""
    truth = truth.double()
    error = (prediction - truth).flatten(1).norm(dim=1).nan_to_num(torch.inf, torch.inf)
    size = truth.flatten(1).norm(dim=1)
    # A truth of zeros has no size, so any error counts as the whole of it.
    return torch.where(size > 0, error / size, torch.where(error.isinf(), error, error.sign()))
