"""For code that may run under torch.func or in an export, where tensors are not what they seem."""

import torch
from torch import Tensor


def is_transformed() -> bool:
    """Under torch.func, or forward-mode differentiation."""
    return not torch.compiler.is_compiling() and (
        torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0
    )


def seen(values: Tensor) -> Tensor:
    """For a check to look at, and for nothing else. Under vmap it has all samples, in front."""
    if not is_transformed():
        return values.detach()
    return torch.func.debug_unwrap(values.detach().flatten()).reshape(-1, *values.shape).squeeze(0)


def found(wrong: Tensor) -> bool:
    """Whether a check fails anywhere. An exported model has no way to refuse."""
    return not torch.compiler.is_exporting() and bool(seen(wrong).any())
