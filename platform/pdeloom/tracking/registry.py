"""The model registry. A version holds a model folder and the code to serve it, and no pickle."""

import shutil
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

import mlflow
import numpy as np
from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types import ParamSchema, ParamSpec, Schema, TensorSpec

import pdeloom
from pdeloom.base.errors import UsageError
from pdeloom.base.storage import Location, redact
from pdeloom.emulator.blueprint import Blueprint
from pdeloom.emulator.saving import HEADER, WEIGHTS, read_blueprint
from pdeloom.tracking.server import connect, tracking_uri

# What `pdeloom.load` imports. pdeloom itself is not on PyPI, so it travels inside the model.
_REQUIREMENTS = [
    "einops",
    "fsspec",
    "jaxtyping",
    "mlflow",
    "numpy",
    "pydantic",
    "safetensors",
    "torch",
]


def register(client: MlflowClient, run_id: str, name: str, folder: Location) -> None:
    """Add a run's model as the next version of `name`, unless it is there already."""
    if version_of(client, run_id, name):
        return
    experiment = client.get_run(run_id).info.experiment_id
    logged = client.create_logged_model(experiment, name, source_run_id=run_id)
    with TemporaryDirectory() as scratch:
        package = _package(folder, Path(scratch), Model(run_id=run_id, model_id=logged.model_id))
        client.log_model_artifacts(logged.model_id, str(package))
    client.finalize_logged_model(logged.model_id, "READY")
    client.log_outputs(run_id, [mlflow.entities.LoggedModelOutput(logged.model_id, 0)])
    with suppress(MlflowException):  # every version but the first finds it there
        client.create_registered_model(name)
    client.create_model_version(name, logged.model_uri, run_id, model_id=logged.model_id)


def version_of(client: MlflowClient, run_id: str, name: str) -> str | None:
    versions = client.search_model_versions(f"run_id = '{run_id}'")
    return next((f"models:/{name}/{v.version}" for v in versions if v.name == name), None)


def find_version(client: MlflowClient, reference: str) -> ModelVersion:
    """The version that models:/NAME/VERSION, models:/NAME/latest or models:/NAME@ALIAS means."""
    name, at, alias = reference.removeprefix("models:/").partition("@")
    name, _, number = name.partition("/")
    try:
        if at:
            return client.get_model_version_by_alias(name, alias)
        if number == "latest":
            newest = client.get_registered_model(name).latest_versions
            number = str(max((int(version.version) for version in newest), default=1))
        if not number:
            raise UsageError(f"{reference} names no version. Add /NUMBER, /latest or @ALIAS.")
        return client.get_model_version(name, number)
    except MlflowException as error:
        known = ", ".join(model.name for model in client.search_registered_models()) or "none"
        raise UsageError(
            f"{reference} is not in the registry at {redact(tracking_uri())} ({error.message}). "
            f"Registered models: {known}."
        ) from None


def download(reference: str, target: Path) -> Location:
    """Fetch a version's model folder, but none of the code beside it."""
    client = connect()
    version = find_version(client, reference)
    root = client.get_model_version_download_uri(version.name, version.version)
    for name in (HEADER, WEIGHTS):
        try:
            mlflow.artifacts.download_artifacts(
                f"{root}/artifacts/model/{name}", dst_path=str(target)
            )
        except (MlflowException, OSError) as error:
            raise UsageError(
                f"{reference} has no {name} ({redact(str(error))[:200]}). Either its files are "
                "gone, or pdeloom did not register it."
            ) from None
    return Location.of(next(target.rglob(HEADER)).parent)


def _package(folder: Location, scratch: Path, record: Model) -> Path:
    for name in (HEADER, WEIGHTS):
        Location.of(scratch / "model" / name).write((folder / name).read())
    code = shutil.copytree(
        Path(pdeloom.__file__).parent,
        scratch / "pdeloom",
        ignore=shutil.ignore_patterns("__pycache__", "presets"),
    )
    mlflow.pyfunc.save_model(
        str(scratch / "package"),
        python_model=str(Path(__file__).with_name("pyfunc_model.py")),
        artifacts={"model": str(scratch / "model")},
        code_paths=[str(code)],
        signature=_signature(read_blueprint(folder)),
        pip_requirements=[f"{n}=={metadata.version(n).partition('+')[0]}" for n in _REQUIREMENTS],
        mlflow_model=record,
    )
    return scratch / "package"


def _signature(blueprint: Blueprint) -> ModelSignature:
    """[time, field, x(, y)] of the first source; an axis on which the sources differ is free."""
    shapes = [s.description.frame_shape for s in blueprint.sources]
    alike = [shape for shape in shapes if len(shape) == len(shapes[0])]
    shape = [sizes[0] if len(set(sizes)) == 1 else -1 for sizes in zip(*alike, strict=True)]
    frames = Schema([TensorSpec(np.dtype("float32"), (-1, *shape))])
    params = [
        ParamSpec("steps", "long", blueprint.horizon),
        ParamSpec(
            "source", "string", blueprint.trained_on[0] if len(blueprint.trained_on) == 1 else ""
        ),
    ]
    return ModelSignature(frames, frames, ParamSchema(params))
