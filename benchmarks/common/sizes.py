"""Runs whose peak memory is measured, and which each need a new process for that."""

import os
import resource
import time
from tempfile import TemporaryDirectory

import numpy as np
import torch

import pdeloom
from benchmarks.common.steps import seconds_each
from pdeloom.fields.description import Description, Field, Grid, Input, PointSet
from pdeloom.training.config_files import read_config
from pdeloom.training.dummy_data import dummy_emulator, random_batch
from pdeloom.training.engines.plain import Engine
from pdeloom.training.hardware import keep_freed_memory
from pdeloom.training.loop import stage_objective
from pdeloom.training.plan import UserOverrides
from pdeloom.training.resolving import SourceSummary, resolve_config

_PRESETS = {
    "lattice": "mesh-quick",
    "lno": "lnop-transformer-quick",
    "transolver": "transolver-quick",
}


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def mesh_step(model: str, points: int) -> dict[str, float]:
    """Of four samples. The memory is what the step adds to the process."""
    torch.set_num_threads(1)
    keep_freed_memory()
    grid, on_points = Grid.of_points(points, PointSet(extent=[(0, 1)] * 2)), {"offset": (0.5,)}
    inputs = [Input(name=name, **on_points) for name in grid.geometry]
    source = Description(
        name="a", grid=grid, fields=[Field(name="u", **on_points)], inputs=inputs, dt=1
    )
    config = read_config(_PRESETS[model], UserOverrides(overrides=("history=2", "data=none")))
    config = resolve_config(config, [SourceSummary(source, 20, 20)])
    emulator, stage = dummy_emulator(config, [source]), config.staged()[0]
    engine = Engine(stage_objective(emulator, stage, False), config, {})
    batch, before = random_batch(emulator, source, stage, 4), peak_mb()
    (seconds,) = seconds_each({"": lambda: engine.step([batch], 1e-6, 0)}, 3).values()
    return {"seconds": seconds, "mb": peak_mb() - before}


def cube_run(side: int) -> dict[str, float]:
    """A whole run of lnop-quick, with its import, validations, test and picture."""
    keep_freed_memory()
    x = np.arange(side, dtype="f4") * (2 * np.pi / side)
    waves = [
        [np.sin(x[:, None, None] + n + t / 8) * np.cos((n + 1) * x[:, None] - x) for t in range(6)]
        for n in range(3)
    ]
    with TemporaryDirectory() as home:
        os.environ["PDELOOM_HOME"], began = home, time.perf_counter()
        pdeloom.import_data(
            np.array(waves), f"{home}/data", axes="sample,time,x,y,z", boundary="periodic"
        )
        del waves
        pdeloom.train("lnop-quick", data=f"{home}/data", steps=10, engine="plain", horizon=2)
    return {"mb": peak_mb(), "seconds": time.perf_counter() - began}
