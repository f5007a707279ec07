"""The code that MLflow runs to serve an emulator. It stands in for a pickle."""

from typing import Any

import mlflow
from mlflow.pyfunc import PythonModel

import pdeloom


class EmulatorModel(PythonModel):
    def load_context(self, context: Any) -> None:
        self.emulator = pdeloom.load(context.artifacts["model"])

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN201
        # MLflow would read annotations here as the model's schema.
        params = params or {}
        steps = params.get("steps") or self.emulator.horizon
        return self.emulator.rollout(model_input, steps, params.get("source") or None)


mlflow.models.set_model(EmulatorModel())
