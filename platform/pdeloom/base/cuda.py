"""Whether CUDA works here, and how exact its float32 is."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from pdeloom.base.errors import lacks_memory


@cache
def cuda_problem() -> str | None:
    """Why torch cannot compute on a GPU in this process. Only running a kernel shows that."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is built without CUDA"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.ones(1, device="cuda").item()
    except RuntimeError as error:
        # A GPU that another run has filled does work.
        return None if lacks_memory(error) else str(error).strip().partition("\n")[0][:300]
    return None


@contextmanager
def tf32(device: torch.device, allowed: bool) -> Iterator[None]:
    """Left to itself, torch rounds a convolution's factors to TF32, and not a matrix product's."""
    both: list[Any] = [torch.backends.cuda.matmul, torch.backends.cudnn]
    switches = both if device.type == "cuda" else []
    before = [switch.allow_tf32 for switch in switches]
    for switch in switches:
        switch.allow_tf32 = allowed
    try:
        yield
    finally:
        for switch, value in zip(switches, before, strict=True):
            switch.allow_tf32 = value
