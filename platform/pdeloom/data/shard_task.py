"""Solving one shard of a recipe: the unit of work for a worker, and of resuming."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from pdeloom.base.errors import RunError, UsageError
from pdeloom.base.settings import Settings
from pdeloom.base.storage import Location
from pdeloom.base.threads import one_thread
from pdeloom.data.manifest import Shard, Split
from pdeloom.data.recipe import SourceRecipe
from pdeloom.data.rejection_sampling import by_name, stable_trajectories
from pdeloom.data.shards import ShardWriter, write_shard
from pdeloom.data.statistics import summarise
from pdeloom.fields.coarsening import coarsen
from pdeloom.solvers.equation import march, solver_version

# Values per batch: few enough to fit a CPU's cache, and enough to keep a GPU busy.
_BATCH_VALUES = {"cpu": 1 << 16, "cuda": 1 << 25}


class ShardRecord(Settings):
    """A finished shard's metadata. It is written after the shard, and so marks it as complete."""

    shard: Shard
    # [trajectory, time, field, 6], as `summarise` gives them.
    summaries: list[list[list[list[float]]]]
    # The coefficients that each trajectory drew.
    parameters: list[dict[str, float]]
    # The digest of the solvers' code.
    solver: str
    device: str
    seconds: float
    # Trajectories that blew up or were not resolved, and were drawn again.
    discarded: int = 0


class _Metadata(NamedTuple):
    summaries: list
    parameters: list[dict[str, float]]
    discarded: list[int]


@dataclass(frozen=True)
class ShardTask:
    root: Location
    path: str
    source: SourceRecipe
    seed: int
    split: Split
    indices: range

    @property
    def record_file(self) -> Location:
        return self.root / f"{self.path}.json"

    def existing_record(self) -> ShardRecord | None:
        """The receipt, if an earlier run finished this shard with the current solver code."""
        try:
            receipt = ShardRecord.model_validate_json(self.record_file.read())
        except (FileNotFoundError, ValueError):
            return None
        return (
            receipt
            if receipt.solver == solver_version() and (self.root / self.path).exists()
            else None
        )

    def solve(self, device: str = "cpu") -> ShardRecord:
        """Write the shard and its receipt."""
        if receipt := self.existing_record():
            return receipt
        source, discards = self.source, self.source.pde().discards
        size = max(1, _BATCH_VALUES[device] // math.prod(source.solver_description().frame_shape))
        # Start with a larger batch, since rejected trajectories drop out of it.
        size = 4 * size if discards else size
        started, shape = time.perf_counter(), source.description().frame_shape
        metadata = _Metadata([], [], [])
        # Threads split sums and transforms differently, and so would change the last bits.
        with (
            one_thread(),
            torch.inference_mode(),
            write_shard(self.root, self.path, shape, source.frames) as writer,
        ):
            for first in range(0, len(self.indices), size):
                self._write_batch(writer, self.indices[first : first + size], device, metadata)
        receipt = ShardRecord(
            shard=writer.shard,
            summaries=metadata.summaries,
            parameters=[] if source.hidden else metadata.parameters,
            discarded=sum(metadata.discarded),
            solver=solver_version(),
            device=device,
            seconds=time.perf_counter() - started,
        )
        self.record_file.write(receipt.model_dump_json().encode())
        return receipt

    def _write_batch(
        self, writer: ShardWriter, indices: range, device: str, metadata: _Metadata
    ) -> None:
        try:
            if self.source.pde().discards:
                kept = stable_trajectories(self.source, self.seed, self.split, indices, device)
                writer.write(kept.trajectories)
                metadata.summaries.extend(summarise(one).tolist() for one in kept.trajectories)
                metadata.parameters.extend(kept.parameters)
                metadata.discarded.append(kept.discarded)
            else:
                metadata.summaries.extend(self._write(writer, indices, device))
                metadata.parameters.extend(self.source.parameters(self.seed, self.split, indices))
        except UsageError as error:
            raise UsageError(f"Source '{self.source.name}': {error}") from None
        except RunError as error:
            raise RunError(
                f"Source '{self.source.name}', {self.split} trajectories {indices[0]} to "
                f"{indices[-1]}: {error} Finished shards are kept in {self.root}."
            ) from None

    def _write(self, writer: ShardWriter, indices: range, device: str) -> list:
        limit = self.source.pde().tail_limit
        frames = solved_frames(self.source, self.seed, self.split, indices, device, limit)
        if len(indices) > 1:
            trajectories = np.stack(list(frames), 1)
            writer.write(trajectories)
            return [summarise(trajectory).tolist() for trajectory in trajectories]
        # A trajectory that fills a batch by itself is written frame by frame, to bound memory.
        summary, previous = [], None
        for frame in frames:
            writer.write(frame)
            summary += summarise(frame, previous).tolist()
            previous = frame[0]
        return [summary]


def solved_frames(
    source: SourceRecipe,
    seed: int,
    split: Split,
    indices: range,
    device: str,
    tail_limit: float | None = None,
) -> Iterator[np.ndarray]:
    """[trajectory, field, x(, y)] on the stored grid. `tail_limit` is as for `march`."""
    drawn = source.parameters(seed, split, indices)
    initial, fine = source.initial_state(), source.solver_description()
    kept = [fine.field_names.index(name) for name in source.description().field_names]
    states = [
        initial.draw(source.random(seed, split, index), source.pde(own), fine.grid)
        for index, own in zip(indices, drawn, strict=True)
    ]
    u0 = torch.from_numpy(np.stack(states, dtype=np.float32)).to(device)
    burn_in = [0.0] if source.start_time else []
    frames = march(source.pde(), fine.grid, u0, burn_in + source.times, by_name(drawn), tail_limit)
    for number, frame in enumerate(frames):
        if number >= len(burn_in):
            yield coarsen(frame, fine, source.refine)[:, kept].cpu().numpy()
