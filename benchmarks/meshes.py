"""`mesh-quick` on one thread: a heat problem, an obstacle that moves between runs, and a tide.

    python -m benchmarks meshes heat FOLDER [--seconds 300]
    python -m benchmarks meshes obstacle [--seconds 600]
    python -m benchmarks meshes tide ADH_SanDiego.nc [--seconds 180]

FOLDER is smithers/dataset/datasets/unsteady_heat in the wheel of smithers 0.0.1.
"""

import argparse
import json
import warnings
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import pdeloom
from benchmarks.common.runs import lap
from pdeloom.base.home import storage_root
from pdeloom.data.dataset import Dataset
from pdeloom.evaluation.evaluate import evaluate

# Chosen on validation data.
_FOR_HEAT = (
    "history=1 horizon=99 relative_noise=0.5 batch_size=24 model.pointwise_width=32 model.depth=1 "
    "stages.1.rollout=1 stages.1.noise_scale=0.2"
)


def stored(name: str, make: Callable[[str, Path], object]) -> Dataset:
    out = f"{storage_root()}/datasets/benchmark-{name}"
    if not Path(out, "manifest.json").exists():
        with TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
            make(out, Path(scratch))
    return pdeloom.open_dataset(out)


def heat_data(folder: Path) -> Dataset:
    u, parameters, points, cells = (
        np.load(folder / f"{name}.npy") for name in ("snapshots", "params", "coords", "triangles")
    )
    arrays = {
        "u": u,
        "a": parameters[:, 0],
        "b": parameters[:, 1],
        # The heating follows a clock, so that no state says what comes next.
        "elapsed": np.arange(u.shape[1], dtype=float),
        "points": points,
        "cells": cells,
    }
    flags = {
        "axes": "sample,time,point",
        "input_axes": {"a": "sample", "b": "sample", "elapsed": "time"},
        "name": "heat",
    }
    return stored("heat", lambda out, _: pdeloom.import_data(arrays, out, **flags))


def obstacle_data(name: str, seeds: range, fineness: int = 1, **flags: object) -> Dataset:
    from benchmarks.common.obstacle import DT, SPACING, write_runs

    def make(out: str, scratch: Path) -> None:
        runs = write_runs(scratch / "runs", seeds, SPACING / fineness)
        pdeloom.import_data(runs, out, axes="time,point", dt=DT, name="obstacle", **flags)

    return stored(name, make)


def pod(data: Dataset, rank: int, split: str) -> float:
    """The mean relative L2 error of a linear step of modes and parameters, fitted for each time."""

    def runs(name: str) -> tuple[np.ndarray, np.ndarray]:
        given = [[one["a"], one["b"], 1] for one in data.inputs(split=name)]
        return np.stack(data.trajectories(split=name))[:, :, 0].astype(float), np.array(given)

    (train, known), (truth, given) = runs("train"), runs(split)
    root = np.sqrt(data.source("heat").weights(data.source("heat").source.clips()[:1])[0])
    modes = np.linalg.svd((train * root)[:, ::3].reshape(-1, len(root)), False)[2][:rank]
    states = train * root @ modes.T
    found = [truth[:, 0] * root @ modes.T]
    for before, after in pairwise(states.swapaxes(0, 1)):
        step = np.linalg.lstsq(np.column_stack([before, known]), after)[0]
        found.append(np.column_stack([found[-1], given]) @ step)
    errors, sizes = (
        np.linalg.norm(x[:, 1:], axis=(1, 2))
        for x in (np.stack(found, 1) @ modes - truth * root, truth * root)
    )
    return float((errors / sizes).mean())


def heat(folder: Path, seconds: float) -> dict[str, float]:
    data = heat_data(folder)
    run = lap("mesh-quick", data.root.uri, *_FOR_HEAT.split(), f"seconds={seconds}")
    rank = min((2, 4, 8, 16, 32), key=lambda rank: pod(data, rank, "validation"))
    found = {key: run.error("test", key) for key in ("rel_l2", "nrmse", "persistence_rel_l2")}
    return found | {"pod_rel_l2": pod(data, rank, "test"), "pod_modes": rank, "steps": run.steps}


def obstacle(seconds: float) -> dict[str, float]:
    data = obstacle_data("obstacle", range(200), test_share=0)
    run, found = lap("mesh-quick", data.root.uri, f"seconds={seconds}"), {}
    for name, fineness in (("unseen", 1), ("finer", 2)):
        others = obstacle_data(
            f"obstacle-{name}", range(1000, 1016), fineness, test_share=0, validation_share=0
        )
        (score,) = evaluate(run.emulator, others.sources.values(), "train").values()
        found |= {f"{name}_nrmse": score.nrmse, f"{name}_points": score.grid[0]}
        found[f"{name}_over_persistence"] = score.nrmse / score.persistence_nrmse
    return found | {"steps": run.steps, "horizon": run.emulator.horizon}


def tide(file: Path, seconds: float) -> dict[str, float]:
    data = stored("tide", lambda out, _: pdeloom.import_data(file, out))
    run = lap(
        "mesh-quick", data.root.uri, "batch_size=2", "validate_every=auto", f"seconds={seconds}"
    )
    keys = ("nrmse", "persistence_nrmse", "extrapolation_nrmse")
    splits = ("validation", "test")
    return {f"{s}_{key}": run.error(s, key) for s in splits for key in keys} | {"steps": run.steps}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("problem", choices=("heat", "obstacle", "tide"))
    parser.add_argument("path", type=Path, nargs="?")
    parser.add_argument("--seconds", type=float)
    options = parser.parse_args()
    run, usual = {"heat": (heat, 300), "obstacle": (obstacle, 600), "tide": (tide, 180)}[
        options.problem
    ]
    print(json.dumps(run(*[options.path] * (run is not obstacle), options.seconds or usual)))


if __name__ == "__main__":
    main()
