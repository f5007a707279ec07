"""The module that MLflow imports to serve an emulator. It stands in for a pickle."""

from typing import Any

import numpy as np

from pdeloom.base.storage import Location
from pdeloom.emulator.saving import load_emulator


class ServedEmulator:
    def __init__(self, folder: str) -> None:
        self.emulator = load_emulator(Location.of(folder))

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> np.ndarray:
        params, history = params or {}, np.asarray(model_input)
        source, steps = params.get("source") or None, params.get("steps", self.emulator.horizon)
        # A signature has one rank, so a model of 1D and 2D sources takes a line as [..., x, 1].
        is_line = self.emulator.known(source).description.grid.ndim == 1
        if is_line and history.ndim == 4 and history.shape[-1] == 1:
            return self.emulator.rollout(history[..., 0], steps, source)[..., None]
        return self.emulator.rollout(history, steps, source)


def _load_pyfunc(path: str) -> ServedEmulator:
    """MLflow calls this by name, with the model folder."""
    return ServedEmulator(path)
