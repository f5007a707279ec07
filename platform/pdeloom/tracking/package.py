"""A model folder as an MLflow model, with the code to serve it, a signature and an example."""

import logging
import shutil
from importlib import metadata
from pathlib import Path

import mlflow
import numpy as np
from mlflow.models import Model, ModelSignature
from mlflow.types import ParamSchema, ParamSpec, Schema, TensorSpec

import pdeloom
from pdeloom.base.storage import Location
from pdeloom.emulator.blueprint import Blueprint
from pdeloom.emulator.emulator import Emulator
from pdeloom.emulator.saving import HEADER, WEIGHTS, load_emulator, read_blueprint
from pdeloom.tracking import pyfunc_model

# Where MLflow puts the model folder inside a package.
MODEL_FOLDER = "data/model"

# What serving imports. pdeloom itself is not on PyPI, so it travels inside the package.
REQUIREMENTS = [
    "einops",
    "fsspec",
    "jaxtyping",
    "mlflow",
    "numpy",
    "pydantic",
    "safetensors",
    "torch",
]


def package(folder: Location, scratch: Path, record: Model) -> Path:
    copy = Location.of(scratch / "model")
    for name in (HEADER, WEIGHTS):
        (copy / name).write((folder / name).read())
    code = shutil.copytree(
        Path(pdeloom.__file__).parent,
        scratch / "pdeloom",
        ignore=shutil.ignore_patterns("__pycache__", "presets"),
    )
    blueprint = read_blueprint(copy)
    # A user's class may not be at hand when a run's records are delivered, nor be trusted.
    emulator = None if blueprint.model.imports else load_emulator(copy)
    signature = _signature(blueprint, emulator)
    logging.getLogger("mlflow.pyfunc").setLevel(logging.WARNING)
    mlflow.pyfunc.save_model(
        str(scratch / "package"),
        loader_module=pyfunc_model.__name__,
        data_path=copy.path,
        code_paths=[str(code)],
        signature=signature,
        input_example=_example(blueprint, len(signature.inputs.inputs[0].shape)),
        pip_requirements=[f"{n}=={metadata.version(n).partition('+')[0]}" for n in REQUIREMENTS],
        mlflow_model=record,
    )
    return scratch / "package"


def _signature(blueprint: Blueprint, emulator: Emulator | None) -> ModelSignature:
    """[time, field, x(, y)], with every axis free whose length the model does not fix."""
    names = blueprint.trained_on
    shapes = [s.description.frame_shape for s in blueprint.sources if s.description.name in names]
    rank = max(map(len, shapes))
    axes = zip(*((*shape, 1)[:rank] for shape in shapes), strict=True)
    fields, *grid = (sizes[0] if len(set(sizes)) == 1 else -1 for sizes in axes)
    grid = [-1] * len(grid) if emulator is None or emulator.model.any_resolution else grid
    # A model that reads a fine grid may answer on a coarser one.
    factor = emulator.finest_factor if emulator else 1
    answer = [size if size < 0 else size // factor for size in grid]
    inputs, outputs = (
        Schema([TensorSpec(np.dtype("float32"), (-1, fields, *sizes))]) for sizes in (grid, answer)
    )
    params = [
        ParamSpec("steps", "long", blueprint.horizon),
        ParamSpec("source", "string", names[0] if len(names) == 1 else ""),
    ]
    return ModelSignature(inputs, outputs, ParamSchema(params))


def _example(blueprint: Blueprint, rank: int) -> tuple[np.ndarray, dict[str, str | int]]:
    """A wave of the first source's size: a registry is no place for the data themselves."""
    source = next(s for s in blueprint.sources if s.description.name == blueprint.trained_on[0])
    name, shape = source.description.name, (*source.description.grid.shape, 1)[: rank - 2]
    phase = sum(np.ix_(*(np.arange(size) / size for size in shape)))
    wave = np.sin(2 * np.pi * phase)
    frame = [
        mean + scale * wave
        for mean, scale in zip(source.statistics.mean, source.scales(), strict=True)
    ]
    return np.array([frame] * blueprint.history, np.float32), {"steps": 1, "source": name}
