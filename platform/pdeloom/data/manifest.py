"""The manifest: all there is to know about a dataset but its numbers. See docs/data-format.md."""

import hashlib
import json
import math
from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal, NamedTuple, get_args

from pydantic import NonNegativeInt, PositiveInt

from pdeloom.base.errors import UsageError, suggest
from pdeloom.base.settings import Settings
from pdeloom.fields.description import Description

FILE_NAME = "manifest.json"
FORMAT = "pdeloom-dataset"
VERSION = 1

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = get_args(Split)


class Clip(NamedTuple):
    """Frames [start, stop) of one trajectory."""

    trajectory: int
    start: int
    stop: int


class Span(Settings):
    """Part of a split: the same frames of consecutive trajectories. Both ranges are half-open."""

    trajectories: tuple[NonNegativeInt, NonNegativeInt]
    frames: tuple[NonNegativeInt, NonNegativeInt]

    @classmethod
    def covering(cls, clips: Iterable[Clip]) -> tuple["Span", ...]:
        """The fewest spans that hold these clips, in their order."""
        runs: list[list[int]] = []
        for trajectory, start, stop in clips:
            if runs and runs[-1][1:] == [trajectory, start, stop]:
                runs[-1][1] += 1
            else:
                runs.append([trajectory, trajectory + 1, start, stop])
        return tuple(cls(trajectories=(a, b), frames=(c, d)) for a, b, c, d in runs)


class Shard(Settings):
    """One Arrow IPC file of equally long trajectories, each cut into record batches alike."""

    path: str
    trajectories: PositiveInt
    frames: PositiveInt
    frames_per_batch: PositiveInt
    first_byte: NonNegativeInt
    batch_bytes: PositiveInt
    trajectory_bytes: PositiveInt
    # 16 hexadecimal digits of XXH3-64 per record batch, in the file's order.
    checksums: str

    @property
    def batches_per_trajectory(self) -> int:
        return math.ceil(self.frames / self.frames_per_batch)

    def byte_range(self, trajectory: int, batch: int) -> tuple[int, int]:
        base = self.first_byte + trajectory * self.trajectory_bytes
        end = min((batch + 1) * self.batch_bytes, self.trajectory_bytes)
        return base + batch * self.batch_bytes, base + end

    def checksum(self, trajectory: int, batch: int) -> str:
        start = 16 * (trajectory * self.batches_per_trajectory + batch)
        return self.checksums[start : start + 16]


class Statistics(Settings):
    """Per field, over the train split alone."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    # Root mean square of the change from one frame to the next.
    change: tuple[float, ...]
    minimum: tuple[float, ...]
    maximum: tuple[float, ...]


class Source(Settings):
    """Trajectories of one system on one grid."""

    description: Description
    shards: tuple[Shard, ...]
    splits: dict[Split, tuple[Span, ...]]
    statistics: Statistics
    # The recipe or the files that this came from. Not part of the digest.
    origin: dict[str, Any] = {}  # noqa: RUF012

    @property
    def name(self) -> str:
        return self.description.name

    @cached_property
    def _firsts(self) -> list[int]:
        return [0, *accumulate(shard.trajectories for shard in self.shards)]

    def locate(self, trajectory: int) -> tuple[Shard, int]:
        """The shard that holds a trajectory, and the trajectory's position in it."""
        index = bisect_right(self._firsts, trajectory) - 1
        return self.shards[index], trajectory - self._firsts[index]

    def clips(self, split: str | None = None) -> list[Clip]:
        """The trajectories of a split, cut to its frames; with None, all of them, whole."""
        if split is None:
            return whole_clips(self.shards)
        if split not in SPLITS:
            raise UsageError(f"There is no split '{split}'. {suggest(split, SPLITS)}")
        return clips_of(self.splits.get(split, ()))


class Manifest(Settings):
    format: str = FORMAT
    version: int = VERSION
    sources: tuple[Source, ...]

    @cached_property
    def digest(self) -> str:
        """The dataset's identity: it covers numbers, descriptions and splits, but no location."""
        incidental: Any = {"origin": True, "statistics": True, "shards": {"__all__": {"path"}}}
        content = self.model_dump(mode="json", exclude={"sources": {"__all__": incidental}})
        text = json.dumps(content, sort_keys=True, separators=(",", ":"))
        return hashlib.sha256(text.encode()).hexdigest()[:32]


def whole_clips(shards: Iterable[Shard]) -> list[Clip]:
    lengths = (shard.frames for shard in shards for _ in range(shard.trajectories))
    return [Clip(trajectory, 0, frames) for trajectory, frames in enumerate(lengths)]


def clips_of(spans: Iterable[Span]) -> list[Clip]:
    return [Clip(index, *span.frames) for span in spans for index in range(*span.trajectories)]
