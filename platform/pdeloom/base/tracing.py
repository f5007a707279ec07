"""Helpers for value checks in code that may run under torch.func or torch.export."""

import torch
from torch import Tensor


def is_transformed() -> bool:
    """Whether a torch.func transform or forward-mode differentiation is active."""
    return not torch.compiler.is_compiling() and (
        torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
    )


def seen(values: Tensor) -> Tensor:
    """The detached values, for validation only. Under vmap, all samples along a leading axis."""
    if not is_transformed():
        return values.detach()
    return torch.func.debug_unwrap(values.detach().flatten()).reshape(-1, *values.shape).squeeze(0)


def found(wrong: Tensor) -> bool:
    """Whether any element is true. Always False in an export, whose graph cannot raise errors."""
    return not torch.compiler.is_exporting() and bool(seen(wrong).any())
