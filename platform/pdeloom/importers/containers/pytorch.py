"""Files from `torch.save`, through the loader that builds tensors and nothing else."""

import pickle
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from pdeloom.base.errors import UsageError
from pdeloom.importers.arrays import Array, Box, Container, check_claim

_MAX_DEPTH = 3


def open_torch(path: str, stored: int, mapped: bool) -> Container:
    """Only the zip form can be `mapped`; the form from before torch 1.6 is read whole."""
    tensors = _load(path, mapped)

    def fetch(name: str, box: Box) -> np.ndarray:
        # A fresh mapping per read lets go of the pages, so memory stays small for any file.
        part = (_load(path, mapped) if mapped else tensors)[name][box]
        return np.array(_numpy(part))

    arrays = {}
    for name, tensor in tensors.items():
        shape, strides = tuple(tensor.shape), tensor.stride()
        dtype = _numpy(tensor.new_empty(0)).dtype
        column_major = len(shape) > 1 and strides[0] < strides[-1]
        arrays[name] = Array(name, shape, dtype, partial(fetch, name), column_major=column_major)
        check_claim(f"'{name}' of shape {shape}", arrays[name].nbytes, stored)
    return Container("torch", arrays)


def _numpy(tensor: torch.Tensor) -> np.ndarray:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)


def _load(path: str, mapped: bool) -> dict[str, torch.Tensor]:
    try:
        with warnings.catch_warnings(action="ignore"):
            content = torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)
    except pickle.UnpicklingError:
        raise UsageError(
            "this is a pickle of more than tensors, and loading it could run code. Save a "
            "dict of plain tensors with torch.save, or arrays with numpy.savez."
        ) from None
    return dict(_tensors(content, "", 0))


def _tensors(content: Any, path: str, depth: int) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(content, torch.Tensor):
        yield path or "u", content
    elif isinstance(content, int | float) and path:
        yield path, torch.tensor(float(content), dtype=torch.float64)
    elif isinstance(content, dict) and depth < _MAX_DEPTH:
        # A pickle can name one dict many times over, so only the top level may be wide.
        for key, item in list(content.items())[: 32 if depth else 1024]:
            yield from _tensors(item, f"{path}/{key}".lstrip("/"), depth + 1)
    elif isinstance(content, list | tuple) and depth == 0:
        yield from _tensors(dict(enumerate(content)), path, depth)
