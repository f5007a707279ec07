"""Data with invariants, and HREs small enough to train in a second."""

import numpy as np
import torch

from pdeloom.data.writer import write_arrays
from pdeloom.fields.description import Description, Field, Grid
from pdeloom.training.config import TrainConfig
from pdeloom.training.dummy_data import dummy_emulator

TINY_HRE = {
    "type": "hre",
    "latents": 3,
    "processor": {"widths": [8, 10]},
    "coder": {"width": 4, "max_width": 9},
}


def conserving(shape, boundary="periodic", name="gas"):
    """Two conserved fields with a free one between them."""
    ndim = len(shape)
    grid = Grid(shape=shape, domain=((0, 1),) * ndim, boundary=(boundary,) * ndim)
    fields = [Field(name=n, offset=(0.5,) * ndim, conserved=n != "b") for n in "abc"]
    return Description(name=name, grid=grid, fields=fields, dt=0.1)


def staggered(shape, name="flow"):
    grid = Grid(shape=shape, domain=((0, 1), (0, 1.3)), boundary=("periodic",) * 2)
    fields = [
        Field(name=n, offset=offset, vector="velocity", conserved=True)
        for n, offset in (("u", (1, 0.5)), ("v", (0.5, 1)))
    ]
    return Description(name=name, grid=grid, fields=fields, dt=0.1, divergence_free=["velocity"])


def frames_of(source, count, frames=1, seed=0):
    """Drifting waves [trajectory, time, field, x(, y)] that keep the source's invariants."""
    random, grid = np.random.default_rng(seed), source.grid
    places = np.meshgrid(*(np.arange(size) / size for size in grid.shape), indexing="ij")
    ones = (1,) * grid.ndim
    time, total = 0.05 * np.arange(frames).reshape(-1, 1, *ones), 0
    for wave in ((1, 0), (1, 1), (2, -1), (3, 2)):
        phase, height = random.uniform(0, 1, (2, count, 1, len(source.fields), *ones))
        place = sum(k * x for k, x in zip(wave, places, strict=False))
        total = total + height * np.sin(2 * np.pi * (place + phase - time))
    if source.divergence_free:
        stream, (hx, hy) = total[:, :, 0] / 10, grid.spacing
        u, v = (stream - np.roll(stream, 1, -1)) / hy, (np.roll(stream, 1, -2) - stream) / hx
        total = np.stack([u, v], 2)
    return (total + 0.3).astype(np.float32)


def dataset_of(uri, sources, frames=8):
    sizes = list(enumerate({"train": 12, "validation": 4, "test": 2}.items()))
    return write_arrays(
        uri, [(s, {k: frames_of(s, n, frames, seed) for seed, (k, n) in sizes}) for s in sources]
    )


def random_emulator(sources, history=1, **model):
    """Weights large enough that each step changes the fields by a good part of their size."""
    settings = {"data": "none", "steps": 1, "history": history, "horizon": 4}
    config = TrainConfig.parse(settings | {"model": TINY_HRE | model}, "test")
    torch.manual_seed(0)
    emulator = dummy_emulator(config.replace(model=config.model.resolved(sources)), sources)
    with torch.no_grad():
        for name, weight in emulator.named_parameters():
            if name.endswith("fields_out.table"):
                weight.mul_(3)
    return emulator
