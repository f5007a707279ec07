"""A user's files as one described source, read on demand and never stored."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import PurePosixPath
from typing import Any, Self

import numpy as np

from pdeloom.base.errors import UsageError
from pdeloom.base.storage import Location
from pdeloom.data.manifest import Clip, Split
from pdeloom.importers import blocks
from pdeloom.importers.arrays import Container
from pdeloom.importers.containers.opening import open_container
from pdeloom.importers.describing import Plan, plan
from pdeloom.importers.files import Reference, find_files, split_by_name
from pdeloom.importers.formats.recognise import recognise
from pdeloom.importers.joining import joined
from pdeloom.importers.options import ImportOptions
from pdeloom.importers.reading import Reading

File = Location | Container


@dataclass
class Part:
    """One reading of one file."""

    file: File
    number: int
    plan: Plan
    format: str
    # Each array's name, shape and axes, for showing how the file is read.
    layout: list[dict[str, Any]]

    @property
    def label(self) -> str:
        return _label(self.file)


class Inputs(Sequence[np.ndarray]):
    """Float32 trajectories [time, field, x(, y)]. Use it in a `with` block, which closes files."""

    def __init__(
        self,
        sources: Sequence[Reference | Container],
        options: ImportOptions,
        test: Sequence[Reference | Container] = (),
    ) -> None:
        self.options = options
        self.parts: list[Part] = []
        # Each trajectory's split, where its file or `test` gives one.
        self.splits: list[Split | None] = []
        self._stack = ExitStack()
        self._current: tuple[File, list[Reading]] | None = None
        try:
            self._survey(sources, test)
        except BaseException:
            self.close()
            raise
        self.description, self.notes = joined([(part.label, part.plan) for part in self.parts])
        self.lengths = [len(part.plan.frames) for part in self.parts for _ in part.plan.samples]
        self._firsts = [0, *accumulate(len(part.plan.samples) for part in self.parts)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._current = None
        self._stack.close()

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        return self.read(Clip(range(len(self))[index], 0, self.lengths[index]))

    @property
    def format(self) -> str:
        return ", ".join(dict.fromkeys(part.format for part in self.parts))

    @property
    def uneven_time(self) -> dict[str, Any] | None:
        return next((part.plan.uneven_time for part in self.parts if part.plan.uneven_time), None)

    @property
    def nbytes(self) -> int:
        return 4 * sum(self.lengths) * math.prod(self.description.frame_shape)

    def locate(self, trajectory: int) -> tuple[Part, int]:
        """The part that holds a trajectory, and its position among the part's kept ones."""
        index = bisect_right(self._firsts, trajectory) - 1
        return self.parts[index], trajectory - self._firsts[index]

    def read(self, clip: Clip) -> np.ndarray:
        """Some frames of one trajectory."""
        part, sample = self.locate(clip.trajectory)
        with _naming(part.file):
            cut = slice(sample, sample + 1), slice(clip.start, clip.stop)
            return blocks.read_block(self._reading(part), part.plan, *cut)[0]

    def pieces(self, clip: Clip) -> Iterator[np.ndarray]:
        _, step = blocks.block_shape(self.parts[0].plan)
        for start in range(clip.start, clip.stop, step):
            yield self.read(Clip(clip.trajectory, start, min(start + step, clip.stop)))

    def blocks(self) -> Iterator[tuple[int, int, np.ndarray]]:
        """Everything in order: (first trajectory, first frame, [trajectory, time, field, ...])."""
        for part, first in zip(self.parts, self._firsts, strict=False):
            with _naming(part.file):
                for sample, frame, block in blocks.blocks(self._reading(part), part.plan):
                    yield first + sample, frame, block

    def _survey(
        self, sources: Sequence[Reference | Container], test: Sequence[Reference | Container]
    ) -> None:
        if not sources:
            raise UsageError("There is nothing to read. Name a file or a folder.")
        own, held_out = _expand(sources), _expand(test)
        # A folder that holds the test file too means its other files.
        own = [item for item in own if item[0] not in dict(held_out)] or own
        first = sources[0]
        name = (
            "data" if isinstance(first, Container) else PurePosixPath(Location.of(first).name).stem
        )
        for index, (file, by_name) in enumerate([*own, *held_out]):
            with _naming(file):
                for number, reading in enumerate(self._readings(file)):
                    closed = self.parts[0].plan.closed if self.parts else None
                    planned = plan(reading, self.options, name, closed)
                    self.parts.append(Part(file, number, planned, reading.format, _layout(reading)))
                    splits = [reading.split_of(sample) or by_name for sample in planned.samples]
                    if index >= len(own):
                        splits = ["test"] * len(splits)
                    elif held_out:
                        splits = ["validation" if split == "test" else split for split in splits]
                    self.splits += splits
        self.has_test_files = bool(held_out)

    def _readings(self, file: File) -> list[Reading]:
        # One file is open at a time, however many there are.
        if self._current is None or self._current[0] is not file:
            self.close()
            opened = file if isinstance(file, Container) else open_container(file, self._stack)
            self._current = file, recognise(opened, self.options)
        return self._current[1]

    def _reading(self, part: Part) -> Reading:
        readings = self._readings(part.file)
        if part.number >= len(readings) or _layout(readings[part.number]) != part.layout:
            raise UsageError("it changed while it was being read. Try again once it is written.")
        return readings[part.number]


def read_input(*files: Reference, **options: Any) -> Inputs:
    """Read files as `import` would, with its flags as keywords, without making a dataset."""
    return Inputs(files, ImportOptions.parse(options, "options"))


def _expand(sources: Sequence[Reference | Container]) -> list[tuple[File, Split | None]]:
    found: list[tuple[File, Split | None]] = []
    for source in sources:
        if isinstance(source, Container):
            found.append((source, None))
        else:
            found += [(f, split_by_name(f, Location.of(source))) for f in find_files(source)]
    # One file's name says nothing about how to divide it.
    return found if len(found) > 1 else [(file, None) for file, _ in found]


def _layout(reading: Reading) -> list[dict[str, Any]]:
    return [
        {"key": v.array.name, "shape": v.array.shape, "type": str(v.array.dtype), "axes": v.axes}
        for v in reading.variables
    ]


def _label(file: File) -> str:
    return "the arrays" if isinstance(file, Container) else str(file)


@contextmanager
def _naming(file: File) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{_label(file)}: {error}") from None
