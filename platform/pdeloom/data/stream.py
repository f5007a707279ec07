"""The training data loader: one worker's part of each batch, with prefetching."""

from collections import deque
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from pdeloom.data.augmentation import Symmetries
from pdeloom.data.crops import Crop, Cropping
from pdeloom.data.manifest import Clip
from pdeloom.data.reader import SourceReader
from pdeloom.data.sampling import Interleaving, Shuffle
from pdeloom.fields.description import Description

_STEPS_AHEAD = 4


class Batch(NamedTuple):
    """Clips of one source in physical units. The targets start `history` frames in."""

    source: str
    history: Float[Tensor, "clip time field *grid"]
    targets: Float[Tensor, "clip later field *target"]
    # A random number for each clip, the same whichever worker reads it.
    keys: tuple[int, ...]
    # By name, on the stored grid, and over the whole clip if they vary in time.
    inputs: Mapping[str, Tensor] = {}
    crop: Crop | None = None

    def to(self, device: torch.device) -> "Batch":
        return self._with(lambda tensor: tensor.to(device, non_blocking=True))

    def pinned(self) -> "Batch":
        """In contiguous pinned memory, which an asynchronous copy to the GPU needs."""
        return self._with(lambda tensor: tensor.contiguous().pin_memory())

    def _with(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        inputs = {name: change(values) for name, values in self.inputs.items()}
        frames, crop = map(change, self[1:3]), self.crop and Crop(*map(change, self.crop))
        return Batch(self.source, *frames, self.keys, inputs, crop)  # type: ignore[call-arg, arg-type]


class SourceFeed(NamedTuple):
    """A source's training trajectories, with a reader for each resolution that a sample needs."""

    stored: SourceReader
    history: SourceReader
    targets: SourceReader
    trajectories: Sequence[Clip]
    weight: float = 1.0
    symmetries: Symmetries | None = None
    # If set, `history` and `targets` read tiled copies.
    cropping: Cropping | None = None


class ClipShape(NamedTuple):
    """A clip holds `windows` consecutive samples, each of `history` + `rollout` frames."""

    history: int
    rollout: int
    windows: int = 1

    @property
    def read(self) -> int:
        """The number of frames that are in the history of at least one sample."""
        return self.history + self.windows - 1

    @property
    def frames(self) -> int:
        return self.read + self.rollout


class Stream:
    def __init__(
        self,
        feeds: Sequence[SourceFeed],
        shape: ClipShape,
        seed: int,
        batch_size: int,
        micro_batches: int = 1,
        rank: int = 0,
        workers: int = 1,
    ) -> None:
        self._feeds, self._shape, self._micro_batches = feeds, shape, micro_batches
        self._seed, self._size = seed, batch_size // micro_batches
        share = self._size // workers
        self._slice = range(rank * share, (rank + 1) * share)
        self._interleaving = Interleaving([feed.weight for feed in feeds])
        self._shuffles = [
            Shuffle(feed.trajectories, shape.frames, (seed, index))
            for index, feed in enumerate(feeds)
        ]

    def micro_batches(self, step: int) -> list[Batch]:
        first = step * self._micro_batches
        return [self._read(index) for index in range(first, first + self._micro_batches)]

    def prefetched(self, steps: range, pin: bool = False) -> Generator[list[Batch], None, None]:
        """`micro_batches` for each of the steps, read a few steps ahead in the background."""

        def load(step: int) -> list[Batch]:
            batches = self.micro_batches(step)
            return [batch.pinned() for batch in batches] if pin else batches

        pool = ThreadPoolExecutor(2, thread_name_prefix="prefetch")
        futures = (pool.submit(load, step) for step in steps)
        try:
            pending = deque(islice(futures, _STEPS_AHEAD))
            while pending:
                batches = pending.popleft().result()
                pending.extend(islice(futures, 1))
                yield batches
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _read(self, micro_batch: int) -> Batch:
        source, turn = self._interleaving[micro_batch]
        feed, shape = self._feeds[source], self._shape
        clips = [self._shuffles[source][turn * self._size + place] for place in self._slice]
        random = np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=[micro_batch]))
        keys = tuple(random.integers(1 << 62, size=self._size)[self._slice].tolist())

        boxes = feed.cropping
        origins = [boxes.origin(key) for key in keys] if boxes else []

        def read(reader: SourceReader, some: Sequence[Clip]) -> Tensor:
            return augment(boxes.read(reader, some, origins) if boxes else reader.read(some))

        def augment(frames: np.ndarray, of: Description | None = None) -> Tensor:
            if feed.symmetries is not None and len(feed.symmetries) > 1:
                for clip, key in zip(frames, keys, strict=True):
                    clip[:] = feed.symmetries.apply(clip, key, of, bool(boxes))
            return torch.from_numpy(frames)

        if feed.history is feed.targets:
            frames = read(feed.history, clips)
            history, targets = frames[:, : shape.read], frames[:, shape.history :]
        else:
            early = [clip._replace(stop=clip.start + shape.read) for clip in clips]
            late = [clip._replace(start=clip.start + shape.history) for clip in clips]
            history, targets = read(feed.history, early), read(feed.targets, late)
        stored, inputs = feed.stored.description, {}
        for given in stored.inputs:
            values = feed.stored.input(given, clips)
            if given.in_space:
                values = boxes.cut(values, origins) if boxes else values
                as_field = np.expand_dims(values, -stored.grid.ndim - 1)
                inputs[given.name] = augment(as_field, stored.of_input(given)).view(values.shape)
            else:
                inputs[given.name] = torch.from_numpy(values)
        crop = _augmented_crop(boxes, origins, feed.symmetries, keys) if boxes else None
        return Batch(stored.name, history, targets, keys, inputs, crop)


def _augmented_crop(
    boxes: Cropping, origins: list[list[int]], moves: Symmetries | None, keys: Sequence[int]
) -> Crop:
    if moves is not None:
        origins = [boxes.moved(at, *moves.move(key)) for at, key in zip(origins, keys, strict=True)]
    return Crop(torch.tensor(origins), torch.from_numpy(np.stack([*map(boxes.scored, origins)])))
