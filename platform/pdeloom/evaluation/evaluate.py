"""A model's error on each source of a dataset, beside that of persistence."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch

from pdeloom.base.errors import UsageError
from pdeloom.data.reader import SourceReader
from pdeloom.emulator.emulator import Emulator
from pdeloom.evaluation.measures import relative_l2
from pdeloom.evaluation.rollouts import bind_source, rollouts


@dataclass(frozen=True)
class Score:
    """Means over trajectories. Persistence repeats the last frame of the history."""

    rel_l2: float
    persistence_rel_l2: float
    trajectories: int
    steps: int


def evaluate(
    emulator: Emulator,
    readers: Iterable[SourceReader],
    split: str = "test",
    steps: int | None = None,
    as_source: str | None = None,
    batch_size: int = 16,
) -> dict[str, Score]:
    steps, scores = steps or emulator.horizon, {}
    bound = [(reader, bind_source(emulator, reader, as_source)) for reader in readers]
    for reader, binding in bound:
        if not (clips := reader.source.clips(split)):
            raise UsageError(f"'{reader.name}' has no {split} split. Choose another with --split.")
        errors = [
            torch.stack([relative_l2(guess, r.truth) for guess in (r.prediction, r.start)])
            for r in rollouts(emulator, binding, reader, clips, steps, batch_size=batch_size)
        ]
        model, persistence = torch.cat(errors, 1).mean(1).tolist()
        scores[reader.name] = Score(model, persistence, len(clips), steps)
    return scores
