"""Dropout and batch normalisation that give the same result on any number of workers."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.modules.batchnorm import _BatchNorm

# How many leading axes a mask varies along; None for all.
_DROPOUTS = {nn.Dropout: None, nn.Dropout1d: 2, nn.Dropout2d: 2, nn.Dropout3d: 2}


def synchronise_layers(model: nn.Module, rank: int, workers: int, clips: int) -> None:
    """Make them act as on the whole micro-batch, of which this worker has `clips` clips."""
    layers: list[Any] = list(model.modules())
    for layer in layers:
        if type(layer) in _DROPOUTS and 0 < layer.p < 1:
            layer.forward = partial(_dropout, layer, range(rank * clips, (rank + 1) * clips))
        elif isinstance(layer, _BatchNorm) and workers > 1:
            layer.forward = partial(_batch_norm, layer)  # type: ignore[method-assign]


def _dropout(layer: Any, clips: range, x: Tensor) -> Tensor:
    """Each clip's mask comes from its place in the micro-batch, and a seed that all share."""
    if not layer.training or len(x) % len(clips):
        return type(layer).forward(layer, x)
    seed, generator = int(torch.randint(1 << 31, ())), torch.Generator(x.device)
    shape = (len(x) // len(clips), *x.shape[1 : _DROPOUTS[type(layer)]])
    draws = [
        torch.rand(shape, generator=generator.manual_seed(seed + clip), device=x.device)
        for clip in clips
    ]
    kept = torch.cat(draws)[(..., *[None] * (x.ndim - len(shape)))] >= layer.p
    return x * kept / (1 - layer.p)


def _batch_norm(layer: Any, x: Tensor) -> Tensor:
    """As torch's SyncBatchNorm, which runs on GPUs only."""
    if not layer.training:
        return type(layer).forward(layer, x)
    values, dims = x.float(), [0, *range(2, x.ndim)]
    mean = _MeanOverWorkers.apply(values.mean(dims, keepdim=True))
    variance = _MeanOverWorkers.apply((values - mean).square().mean(dims, keepdim=True))
    if layer.track_running_stats:
        layer.num_batches_tracked += 1
        share = 1 / int(layer.num_batches_tracked) if layer.momentum is None else layer.momentum
        count = distributed.get_world_size() * x.numel() // x.shape[1]
        layer.running_mean.lerp_(mean.detach().flatten(), share)
        layer.running_var.lerp_(variance.detach().flatten() * count / (count - 1), share)
    values = (values - mean) * (variance + layer.eps).rsqrt()
    if layer.weight is not None:
        values = values * layer.weight.view_as(mean)
    if layer.bias is not None:
        values = values + layer.bias.view_as(mean)
    return values.to(x.dtype)


class _MeanOverWorkers(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        return _mean_over_workers(values)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        return _mean_over_workers(gradients[0])


def _mean_over_workers(values: Tensor) -> Tensor:
    total = values.clone(memory_format=torch.contiguous_format)
    distributed.all_reduce(total)
    return total / distributed.get_world_size()
