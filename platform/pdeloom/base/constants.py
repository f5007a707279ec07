"""Tensors that depend on a grid alone, and so are made once."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import ParamSpec, TypeVar

import torch

from pdeloom.base.tracing import is_transformed

P = ParamSpec("P")
T = TypeVar("T")


def constant(make: Callable[P, T]) -> Callable[P, T]:
    """Keeps what `make` returns, in a form that autograd may save whoever asked first."""
    kept = lru_cache(maxsize=64)(torch.inference_mode(False)(make))

    @wraps(make)
    def get(*args: P.args, **kwargs: P.kwargs) -> T:
        # Tensors that are made in an export or under torch.func mean nothing outside it.
        if torch.compiler.is_exporting() or is_transformed():
            return make(*args, **kwargs)
        return kept(*args, **kwargs)  # type: ignore[arg-type]

    return get
