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
from pdeloom.emulator.emulator import Emulator
from pdeloom.emulator.model_config import FORMAT, VERSION, ModelConfig
from pdeloom.models.custom import check_allowed

HEADER = "model.json"
WEIGHTS = "weights.safetensors"


def pack(tensors: dict[str, Tensor]) -> bytes:
    # Copies, since safetensors refuses weights that a model has tied together.
    return safetensors.torch.save(
        {name: t.detach().to("cpu", copy=True).contiguous() for name, t in tensors.items()}
    )


def unpack(packed: bytes, model_config: ModelConfig) -> dict[str, Tensor]:
    """The weights of a model of any version, or its optimiser's state."""
    return version_2.weights(safetensors.torch.load(packed), model_config.model.model_dump())


def model_files(model_config: ModelConfig, weights: dict[str, Tensor]) -> dict[str, bytes]:
    """The folder's files, in the order to write them."""
    packed = pack(weights)
    signed = model_config.replace(weights_sha256=hashlib.sha256(packed).hexdigest())
    return {WEIGHTS: packed, HEADER: signed.model_dump_json(indent=1).encode()}


def save_emulator(emulator: Emulator, folder: Location) -> None:
    for name, content in model_files(emulator.model_config, emulator.model.state_dict()).items():
        (folder / name).write(content)


def read_model_config(folder: Location) -> ModelConfig:
    folder.check_reachable()
    missing = (
        f"{folder} is not a model: it has no {HEADER}. Give the folder that `pdeloom train` "
        "printed, or models:/NAME/VERSION."
    )
    header = folder / HEADER
    return ModelConfig.read(read_header(header, FORMAT, VERSION, missing), header)


def load_emulator(folder: Location, allow_import: Iterable[str] = ()) -> Emulator:
    model_config, file = read_model_config(folder), folder / WEIGHTS
    check_allowed(model_config.model, allow_import, "This model")
    for key, now in model_config.model.code_tags().items():
        if model_config.card.code.get(key, now) != now:
            warnings.warn(
                f"The code of {model_config.model.type} has changed since this model was trained. "
                "If it now computes something else, the old weights give wrong results: train "
                "again.",
                stacklevel=2,
            )
    try:
        packed = file.read()
        if hashlib.sha256(packed).hexdigest() != model_config.weights_sha256:
            raise SafetensorError("its checksum is not the one in model.json")
        weights = unpack(packed, model_config)
    except (FileNotFoundError, SafetensorError) as error:
        raise UsageError(
            f"{file} is missing or damaged ({error}). Copy the folder again."
        ) from None
    try:
        return Emulator.with_weights(model_config, weights)
    except RuntimeError as error:
        raise UsageError(
            f"{file} does not fit a {model_config.model.type} with the settings in {HEADER}. "
            "Restore that file, and the model's class if it is your own, as they were saved. "
            f"{error}"
        ) from None
