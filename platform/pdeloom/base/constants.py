"""Tensors that depend on a grid alone, and so are made once."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import ParamSpec, TypeVar

import torch

P, T = ParamSpec("P"), TypeVar("T")


def constant(make: Callable[P, T]) -> Callable[P, T]:
    """Keeps what `make` returns, in a form that autograd may save whoever asked first."""
    kept = lru_cache(maxsize=64)(torch.inference_mode(False)(make))

    @wraps(make)
    def get(*args: P.args, **kwargs: P.kwargs) -> T:
        # An export traces with tensors that hold no numbers, which must never be kept.
        return (make if torch.compiler.is_exporting() else kept)(*args, **kwargs)  # type: ignore[operator]

    return get
