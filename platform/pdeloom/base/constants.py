"""Caching of tensors that depend only on the grid."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import ParamSpec, TypeVar

import torch

from pdeloom.base.tracing import is_transformed

P = ParamSpec("P")
T = TypeVar("T")


def constant(make: Callable[P, T]) -> Callable[P, T]:
    """Cache the results of `make`, built outside inference mode so that autograd can use them."""
    cached = lru_cache(maxsize=64)(torch.inference_mode(False)(make))

    @wraps(make)
    def get(*args: P.args, **kwargs: P.kwargs) -> T:
        # Tensors made during an export or under torch.func are invalid outside it.
        if torch.compiler.is_exporting() or is_transformed():
            return make(*args, **kwargs)
        return cached(*args, **kwargs)  # type: ignore[arg-type]

    return get
