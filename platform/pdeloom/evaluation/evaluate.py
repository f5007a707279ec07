"""A model's error on each source of a dataset, beside that of persistence."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from pdeloom.base.errors import UsageError
from pdeloom.data.manifest import Clip
from pdeloom.data.reader import SourceReader
from pdeloom.emulator.blueprint import KnownSource
from pdeloom.emulator.card import Card
from pdeloom.emulator.emulator import Binding, Emulator
from pdeloom.evaluation.measured import Measured
from pdeloom.evaluation.overlap import find_overlap
from pdeloom.evaluation.rollouts import Rollouts, bind_source, check_length, rollouts
from pdeloom.evaluation.score import Score
from pdeloom.fields.coarsening import check_factor, coarsen_description

__all__ = ["Case", "Score", "cases", "evaluate"]


@dataclass(frozen=True)
class Case:
    """One model on one source: all that decides its figures."""

    emulator: Emulator
    binding: Binding
    reader: SourceReader
    clips: list[Clip]
    steps: int
    factor: int
    batch_size: int

    def rollouts(self, clips: Sequence[Clip]) -> Iterator[Rollouts]:
        where = self.emulator, self.binding, self.reader
        return rollouts(*where, clips, self.steps, self.factor, self.batch_size)

    def measure(self) -> Measured:
        source = self.reader.source
        scales = KnownSource(description=source.description, statistics=source.statistics).scales()
        target = coarsen_description(source.description, self.factor)
        return Measured.of(self.rollouts(self.clips), target, self.clips, scales)

    def score(self, measured: Measured) -> Score:
        card = Card.of(self.emulator.blueprint)
        return Score.of(measured, find_overlap(card, self.reader, self.clips))


def cases(
    emulator: Emulator,
    readers: Iterable[SourceReader],
    split: str = "test",
    steps: int | None = None,
    as_source: str | None = None,
    batch_size: int = 16,
    factor: int | None = None,
) -> list[Case]:
    """Refuses whatever does not fit before any source is rolled out."""
    steps, factor, found = steps or emulator.horizon, factor or emulator.finest_factor, []
    for reader in readers:
        binding = bind_source(emulator, reader, as_source)
        if not (clips := reader.source.clips(split)):
            raise UsageError(f"'{reader.name}' has no {split} split. Choose another with --split.")
        check_factor(reader.description, factor)
        check_length(reader.name, clips, emulator.history, steps)
        found.append(Case(emulator, binding, reader, clips, steps, factor, batch_size))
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
