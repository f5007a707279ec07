"""The `neuraloperator` package's FNO on pdeloom's interface, with torch's own AdamW."""

from collections.abc import Sequence

import torch
from neuralop.models import FNO
from torch import Tensor

from benchmarks.race import Lap, config_for, race
from pdeloom.data.dataset import Dataset
from pdeloom.data.stream import Batch
from pdeloom.fields.description import Description
from pdeloom.models.interface import Architecture, Context, WindowModel
from pdeloom.models.registry import ARCHITECTURES
from pdeloom.objectives.objective import Objective
from pdeloom.training.config import TrainConfig

RATES = (1e-2, 5e-3)
# It shares the loss, the schedule and the unrolled ending of `lnop-quick`.
RECIPE = ("optimizer={type: adamw, clip: 0}", "batch_size=8", "augment=none", "precision=fp32")


class TheirSettings(Architecture):
    """The size that did best on validation data, of widths 16 and 24 and of 12 and 16 modes."""

    width: int = 16
    # Wavenumbers that are kept along each axis, negative ones too.
    modes: int = 16
    depth: int = 4

    def build(self, sources: Sequence[Description], history: int) -> "TheirFno":
        return TheirFno(self, *sources, history)


class TheirFno(WindowModel):
    """It predicts the change from the newest frame, in units of a typical change, as ours do."""

    def __init__(self, settings: TheirSettings, source: Description, history: int) -> None:
        super().__init__()
        fields, modes = len(source.fields), (settings.modes,) * source.grid.ndim
        self.network = FNO(modes, history * fields, fields, settings.width, settings.depth)

    def predict(self, frames: Tensor, context: Context) -> Tensor:
        change = context.change.view(-1, *[1] * (frames.ndim - 3))
        return frames[:, -1] + self.network(frames.flatten(1, 2)) * change


class TorchEngine:
    """pdeloom's optimiser takes no complex parameters."""

    def __init__(self, objective: Objective, config: TrainConfig, saved: object) -> None:
        self.objective, settings = objective, config.optimizer
        self.optimizer = torch.optim.AdamW(
            objective.parameters(), 1, settings.betas, weight_decay=settings.weight_decay
        )

    def step(self, batches: Sequence[Batch], rate: float, steps_done: int) -> Tensor:
        (batch,) = batches
        self.optimizer.param_groups[0]["lr"] = rate
        self.optimizer.zero_grad()
        (loss := self.objective(batch)).backward()
        self.optimizer.step()
        return loss.detach()


ARCHITECTURES["neuraloperator"] = TheirSettings


def their_config(dataset: Dataset, source: str, overrides: Sequence[str] = ()) -> TrainConfig:
    own = ["model={type: neuraloperator}", *RECIPE]
    return config_for("lnop-quick", dataset, source, [*own, *overrides])


def their_race(config: TrainConfig, dataset: Dataset, seconds: float) -> Lap:
    return race(config, dataset, seconds, engine_type=TorchEngine)
