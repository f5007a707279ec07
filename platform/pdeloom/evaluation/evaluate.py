"""A model's error on each source of a dataset, beside that of persistence."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from pdeloom.base.errors import UsageError
from pdeloom.data.manifest import Clip
from pdeloom.data.reader import SourceReader
from pdeloom.emulator.emulator import Emulator
from pdeloom.emulator.stepper import Stepper
from pdeloom.evaluation.measured import Measured
from pdeloom.evaluation.measures import Yardstick
from pdeloom.evaluation.overlap import find_overlap
from pdeloom.evaluation.rollouts import Borrowing, Rollouts, rollouts, stepper_for, windows
from pdeloom.evaluation.score import Score
from pdeloom.fields.coarsening import check_factor, coarsen_description

__all__ = ["Case", "Score", "cases", "evaluate"]


@dataclass(frozen=True)
class Case:
    """One model on one source: all that decides its figures."""

    emulator: Emulator
    stepper: Stepper
    reader: SourceReader
    clips: list[Clip]
    windows: list[Clip]
    steps: int
    factor: int
    batch_size: int
    # What to know of these data: how they differ from the model's, and what their audit found.
    cautions: list[str]

    def rollouts(self, clips: Sequence[Clip]) -> Iterator[Rollouts]:
        return rollouts(self.stepper, self.reader, clips, self.steps, self.factor, self.batch_size)

    def measure(self) -> Measured:
        target = coarsen_description(self.reader.description, self.factor)
        yardstick = Yardstick(self.reader.source)
        return Measured.of(self.rollouts(self.windows), target, self.windows, yardstick)

    def score(self, measured: Measured) -> Score:
        overlap = find_overlap(self.emulator.card, self.reader, self.clips)
        return Score.of(measured, overlap, self.windows[0].stop - self.steps - self.clips[0].start)


def cases(
    emulator: Emulator,
    readers: Iterable[SourceReader],
    split: str = "test",
    steps: int | None = None,
    as_source: str | None = None,
    batch_size: int = 16,
    factor: int | None = None,
    allow: Sequence[str] = (),
) -> list[Case]:
    """Refuses whatever does not fit before any source is rolled out."""
    steps, factor, found = steps or emulator.horizon, factor or emulator.finest_factor, []
    for reader in readers:
        stepper, cautions = stepper_for(emulator, reader.description, Borrowing(as_source, allow))
        cautions += reader.source.findings
        if not (clips := reader.source.clips(split)):
            raise UsageError(f"'{reader.name}' has no {split} split. Choose another with --split.")
        check_factor(reader.description, factor)
        scored = windows(
            reader.name, clips, emulator.history, emulator.blueprint.scored_from, steps
        )
        found.append(
            Case(emulator, stepper, reader, clips, scored, steps, factor, batch_size, cautions)
        )
    return found


def evaluate(
    emulator: Emulator,
    readers: Iterable[SourceReader],
    split: str = "test",
    steps: int | None = None,
    as_source: str | None = None,
    batch_size: int = 16,
    factor: int | None = None,
) -> dict[str, Score]:
    """Scores by source, on the stored grid coarsened by `factor` (default: the model's finest)."""
    chosen = cases(emulator, readers, split, steps, as_source, batch_size, factor)
    return {case.reader.name: case.score(case.measure()) for case in chosen}
