"""Checking that CUDA works, and switching TF32 on or off."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from pdeloom.base.errors import is_out_of_memory


@cache
def cuda_problem() -> str | None:
    """Why torch cannot use a GPU in this process, or None if a test kernel runs."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is built without CUDA"
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.ones(1, device="cuda").item()
    except RuntimeError as error:
        # Out of memory means that the GPU works, but another process has filled it.
        return None if is_out_of_memory(error) else str(error).strip().partition("\n")[0][:300]
    return None


@contextmanager
def tf32(device: torch.device, allowed: bool) -> Iterator[None]:
    """Set TF32 for convolutions and matrix products alike; torch's defaults differ between them."""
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
