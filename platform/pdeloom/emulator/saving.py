"""A model folder: model.json and weights.safetensors. Nothing in it is a pickle."""

import hashlib
import warnings
from collections.abc import Iterable

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from pdeloom.base.errors import UsageError
from pdeloom.base.storage import Location
from pdeloom.base.stored import read_header
from pdeloom.data import version_2
from pdeloom.emulator.blueprint import FORMAT, VERSION, Blueprint
from pdeloom.emulator.emulator import Emulator
from pdeloom.models.custom import check_allowed

HEADER = "model.json"
WEIGHTS = "weights.safetensors"


def pack(tensors: dict[str, Tensor]) -> bytes:
    # Copies, since safetensors refuses weights that a model has tied together.
    return safetensors.torch.save(
        {name: t.detach().to("cpu", copy=True).contiguous() for name, t in tensors.items()}
    )


def unpack(packed: bytes, blueprint: Blueprint) -> dict[str, Tensor]:
    """The weights of a model of any version, or its optimiser's state."""
    return version_2.weights(safetensors.torch.load(packed), blueprint.model.model_dump())


def model_files(blueprint: Blueprint, weights: dict[str, Tensor]) -> dict[str, bytes]:
    """The folder's files, in the order to write them."""
    packed = pack(weights)
    signed = blueprint.replace(weights_sha256=hashlib.sha256(packed).hexdigest())
    return {WEIGHTS: packed, HEADER: signed.model_dump_json(indent=1).encode()}


def save_emulator(emulator: Emulator, folder: Location) -> None:
    for name, content in model_files(emulator.blueprint, emulator.model.state_dict()).items():
        (folder / name).write(content)


def read_blueprint(folder: Location) -> Blueprint:
    folder.check_reachable()
    missing = (
        f"{folder} is not a model: it has no {HEADER}. Give the folder that `pdeloom train` "
        "printed, or models:/NAME/VERSION."
    )
    header = folder / HEADER
    return Blueprint.read(read_header(header, FORMAT, VERSION, missing), header)


def load_emulator(folder: Location, allow_import: Iterable[str] = ()) -> Emulator:
    blueprint, file = read_blueprint(folder), folder / WEIGHTS
    check_allowed(blueprint.model, allow_import, "This model")
    for key, now in blueprint.model.code_tags().items():
        if blueprint.card.code.get(key, now) != now:
            warnings.warn(
                f"The code of {blueprint.model.type} has changed since this model was trained. If "
                "it now computes something else, the old weights give wrong results: train again.",
                stacklevel=2,
            )
    try:
        packed = file.read()
        if hashlib.sha256(packed).hexdigest() != blueprint.weights_sha256:
            raise SafetensorError("its checksum is not the one in model.json")
        weights = unpack(packed, blueprint)
    except (FileNotFoundError, SafetensorError) as error:
        raise UsageError(
            f"{file} is missing or damaged ({error}). Copy the folder again."
        ) from None
    try:
        return Emulator.with_weights(blueprint, weights)
    except RuntimeError as error:
        raise UsageError(
            f"{file} does not fit a {blueprint.model.type} with the settings in {HEADER}. Restore "
            f"that file, and the model's class if it is your own, as they were saved. {error}"
        ) from None
