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
    if device.type != "cuda":
        yield
        return
    # Torch has an old and a new setting, and reading the old one raises while the two disagree.
    # So only the new one is read, and the old one, which sets both, is written first.
    matmul: Any = torch.backends.cuda.matmul
    cudnn: Any = torch.backends.cudnn
    settings = (matmul, cudnn.conv, cudnn.rnn)
    before = [setting.fp32_precision for setting in settings]

    def switch(precisions: list[str]) -> None:
        matmul.allow_tf32, cudnn.allow_tf32 = (one == "tf32" for one in precisions[:2])
        for setting, precision in zip(settings, precisions, strict=True):
            setting.fp32_precision = precision

    switch(["tf32" if allowed else "ieee"] * len(settings))
    try:
        yield
    finally:
        switch(before)
