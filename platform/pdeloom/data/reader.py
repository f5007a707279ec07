"""Reading clips of one source: exact byte ranges, checked and cached."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby, product
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from pdeloom.base.errors import UsageError
from pdeloom.base.storage import Location
from pdeloom.data.cache import Cache
from pdeloom.data.manifest import Clip, Shard, ShardIndex, Source
from pdeloom.data.shards import decode, frame_schema, input_frame_shape
from pdeloom.fields.description import WEIGHT, Input
from pdeloom.fields.mesh import Mesh

_PIECE_VALUES = 1 << 20


class _Batch(NamedTuple):
    trajectory: int
    number: int


class FrameReader:
    """Reads the frames of trajectories that are stored in consecutive shards."""

    def __init__(
        self,
        root: Location,
        name: str,
        shards: Sequence[Shard],
        frame_shape: tuple[int, ...],
        cache: Cache,
    ) -> None:
        self.root, self.name = root, name
        self.bytes_fetched = 0
        self.locate = ShardIndex(shards).locate
        self._cache, self._frame_shape = cache, frame_shape
        self._disk = None if root.is_local else cache.disk
        self._fs, self._folder = root.fs, root.path
        self._schema = frame_schema(frame_shape)

    def read(self, clips: Sequence[Clip]) -> np.ndarray:
        """Equally long clips as they are stored: float32 [clip, time, field, x(, y)]."""
        wanted = {batch for clip in clips for batch in self._batches(clip)}
        found = {batch: self._cache.get(self._key(batch)) for batch in wanted}
        found |= {batch: self._from_disk(batch) for batch in wanted if found[batch] is None}
        found |= self._fetch(sorted(batch for batch, frames in found.items() if frames is None))
        length = clips[0].stop - clips[0].start
        result = np.empty((len(clips), length, *self._frame_shape), np.float32)
        for target, clip in zip(result, clips, strict=True):
            per_batch = self.locate(clip.trajectory)[0].frames_per_batch
            for batch in self._batches(clip):
                frames, first = found[batch], batch.number * per_batch
                assert frames is not None
                low, high = max(clip.start, first), min(clip.stop, first + per_batch)
                target[low - clip.start : high - clip.start] = frames[low - first : high - first]
        return result

    def pieces(self, clip: Clip, max_bytes: int = 64 << 20) -> Iterator[np.ndarray]:
        """One clip as consecutive [time, field, x(, y)] pieces of bounded size."""
        step = max(1, max_bytes // (4 * math.prod(self._frame_shape)))
        for start in range(clip.start, clip.stop, step):
            yield self.read([Clip(clip.trajectory, start, min(start + step, clip.stop))])[0]

    def _key(self, batch: _Batch) -> tuple[str, str, _Batch]:
        return self.root.uri, self.locate(batch.trajectory)[0].path, batch

    def _disk_key(self, batch: _Batch) -> str:
        shard, position = self.locate(batch.trajectory)
        return f"{self._key(batch)} {shard.checksum(position, batch.number)}"

    def _from_disk(self, batch: _Batch) -> np.ndarray | None:
        message = self._disk and self._disk.get(self._disk_key(batch))
        frames = self._checked(batch, memoryview(message)) if message else None
        if frames is not None:
            self._cache.put(self._key(batch), frames)
        return frames

    def _batches(self, clip: Clip) -> list[_Batch]:
        shard, _ = self.locate(clip.trajectory)
        if not 0 <= clip.start < clip.stop <= shard.frames:
            raise IndexError(f"{clip} lies outside a trajectory of {shard.frames} frames")
        first, last = (frame // shard.frames_per_batch for frame in (clip.start, clip.stop - 1))
        return [_Batch(clip.trajectory, number) for number in range(first, last + 1)]

    def _fetch(self, batches: list[_Batch], retry: bool = True) -> dict[_Batch, np.ndarray]:
        fetched: dict[_Batch, np.ndarray] = {}
        messages = dict(self._messages(batches))
        for batch, message in messages.items():
            if (frames := self._checked(batch, message)) is not None:
                fetched[batch] = frames
                self._cache.put(self._key(batch), frames)
        if self._disk and fetched:
            self._disk.put({self._disk_key(batch): messages[batch] for batch in fetched})
        damaged = [batch for batch in batches if batch not in fetched]
        if damaged and retry:
            return fetched | self._fetch(damaged, retry=False)
        if damaged:
            shard, _ = self.locate(damaged[0].trajectory)
            raise UsageError(
                f"{self.root / shard.path} is damaged: trajectory {damaged[0].trajectory} of "
                f"'{self.name}' failed its checksum twice. Restore the file, or make the "
                "dataset again."
            )
        return fetched

    def _messages(self, batches: list[_Batch]) -> Iterator[tuple[_Batch, memoryview]]:
        """Each batch's bytes. Adjacent byte ranges are merged into one request."""
        paths: list[str] = []
        starts: list[int] = []
        ends: list[int] = []
        places = []
        for batch in batches:
            shard, position = self.locate(batch.trajectory)
            path = f"{self._folder}/{shard.path}"
            start, end = shard.byte_range(position, batch.number)
            if paths and (paths[-1], ends[-1]) == (path, start):
                ends[-1] = end
            else:
                paths.append(path)
                starts.append(start)
                ends.append(end)
            places.append((len(paths) - 1, start - starts[-1], end - starts[-1]))
        replies = self.root.with_retries(lambda: self._ranges(paths, starts, ends)) if paths else []
        self.bytes_fetched += sum(map(len, replies))
        for batch, (request, start, end) in zip(batches, places, strict=True):
            yield batch, memoryview(replies[request])[start:end]

    def _ranges(self, paths: list[str], starts: list[int], ends: list[int]) -> list[bytes]:
        replies = self._fs.cat_ranges(paths, starts, ends)
        for path, reply in zip(paths, replies, strict=True):
            if isinstance(reply, FileNotFoundError):
                raise UsageError(f"{path} is missing. Restore it, or make the dataset again.")
            if isinstance(reply, BaseException):
                raise reply
        return list(replies)

    def _checked(self, batch: _Batch, message: memoryview) -> np.ndarray | None:
        shard, position = self.locate(batch.trajectory)
        try:
            values = decode(message, self._schema)
        except (pa.ArrowException, OSError, EOFError):
            return None
        if xxh3_64_hexdigest(values.data) != shard.checksum(position, batch.number):
            return None
        return values.reshape(-1, *self._frame_shape)


class SourceReader(FrameReader):
    """Reads a source's fields, inputs and meshes."""

    def __init__(self, root: Location, source: Source, cache: Cache) -> None:
        self.source, self.description = source, source.description
        super().__init__(root, source.name, source.shards, self.description.frame_shape, cache)
        self._inputs = {
            given.name: FrameReader(
                root,
                given.name,
                source.inputs[given.name].shards,
                input_frame_shape(given, self.description.grid),
                cache,
            )
            for given in self.description.inputs
        }

    def inputs(self, clips: Sequence[Clip]) -> dict[str, np.ndarray]:
        """Each input of equally long clips, as [clip(, time)(, x(, y))] in physical units."""
        return {given.name: self.input(given, clips) for given in self.description.inputs}

    def geometry(self, clips: Sequence[Clip]) -> dict[str, np.ndarray]:
        wanted = self.description.grid.geometry
        return {i.name: self.input(i, clips) for i in self.description.inputs if i.name in wanted}

    def weights(self, clips: Sequence[Clip]) -> np.ndarray | None:
        """A mesh's quadrature weights [clip, point], which sum to 1. None on a grid."""
        if not self.description.grid.mesh:
            return None
        given = self.description.inputs[self.description.input_names.index(WEIGHT)]
        weights = np.nan_to_num(self.input(given, clips).astype(float))
        return weights / weights.sum(1, keepdims=True)

    def mesh(self, trajectory: int) -> Mesh | None:
        if (stored := self.source.stored_mesh(trajectory)) is None:
            return None
        file = self.root / stored.path
        with suppress(FileNotFoundError, BadZipFile, KeyError, ValueError, EOFError):
            if (mesh := Mesh.unpacked(file.read())).digest == stored.digest:
                return mesh
        raise UsageError(f"{file} is missing or damaged. Restore it, or make the dataset again.")

    def input(self, given: Input, clips: Sequence[Clip]) -> np.ndarray:
        numbers = [clip.trajectory if given.per_trajectory else 0 for clip in clips]
        if values := self.source.inputs[given.name].values:
            return np.array([values[number] for number in numbers])
        frames = [clip[1:] if given.in_time else (0, 1) for clip in clips]
        wanted = [Clip(number, *part) for number, part in zip(numbers, frames, strict=True)]
        shape = given.shape(clips[0].stop - clips[0].start, self.description.grid)
        stored = self._inputs[given.name].read(wanted).reshape(len(clips), *shape)
        return stored + np.float64(given.datum) if given.datum else stored

    def input_pieces(self, given: Input, clips: Sequence[Clip]) -> Iterator[np.ndarray]:
        """One input of any clips, in pieces [clip(, time)(, x(, y))] of bounded size."""
        room = max(1, _PIECE_VALUES // math.prod(given.shape(1, self.description.grid)))
        for length, run in groupby(clips, lambda clip: clip.stop - clip.start):
            alike, frames = list(run), length if given.in_time else 1
            count = max(1, room // frames)
            for first, start in product(range(0, len(alike), count), range(0, frames, room)):
                stop = min(start + room, frames)
                some = alike[first : first + count]
                yield self.input(given, [Clip(n, at + start, at + stop) for n, at, _ in some])
