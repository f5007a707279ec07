"""An immutable dataset, opened for reading."""

import os
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import Any, TypeVar

import numpy as np

from pdeloom.base.errors import UsageError, suggest
from pdeloom.base.storage import Location
from pdeloom.base.stored import read_header
from pdeloom.data import version_1, version_2
from pdeloom.data.cache import Cache
from pdeloom.data.manifest import FILE_NAME, FORMAT, VERSION, Clip, Manifest
from pdeloom.data.reader import SourceReader

T = TypeVar("T")


class PerTrajectory(Sequence[T]):
    """Something of each trajectory, read when it is asked for."""

    def __init__(
        self, items: list[tuple[SourceReader, Clip]], read: Callable[[SourceReader, Clip], T]
    ) -> None:
        self._items, self._read = items, read

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return PerTrajectory(self._items[index], self._read)
        return self._read(*self._items[index])


class Dataset:
    def __init__(self, root: Location, manifest: Manifest, cache: Cache | None = None) -> None:
        self.root, self.manifest = root, manifest
        cache = cache or Cache(0)
        self.sources = {s.name: SourceReader(root, s, cache) for s in manifest.sources}

    @classmethod
    def at(cls, root: Location, cache: Cache | None = None) -> "Dataset":
        """Unlike `open_dataset`, this waits out an outage of the store."""
        return cls(root, read_manifest(root), cache)

    @property
    def digest(self) -> str:
        return self.manifest.digest

    def source(self, name: str) -> SourceReader:
        if name not in self.sources:
            raise UsageError(f"{self.root} has no source '{name}'. {suggest(name, self.sources)}")
        return self.sources[name]

    def trajectories(
        self, source: str | None = None, split: str | None = None
    ) -> Sequence[np.ndarray]:
        """The predicted fields, [time, field, x(, y)] in physical units and NaN where masked.

        They are those of one source or all; of one split, or with None all of them, whole.
        """

        def read(reader: SourceReader, clip: Clip) -> np.ndarray:
            return reader.description.physical(_own_points(reader, clip, reader.read([clip])[0]))

        return PerTrajectory(self._clips(source, split), read)

    def inputs(
        self, source: str | None = None, split: str | None = None
    ) -> Sequence[dict[str, Any]]:
        """For each of `trajectories`, its inputs by name, as `rollout` takes them."""

        def read(reader: SourceReader, clip: Clip) -> dict[str, Any]:
            found = {one: reader.input(one, [clip])[0] for one in reader.description.inputs}
            return {
                i.name: _own_points(reader, clip, v) if i.in_space else v for i, v in found.items()
            }

        return PerTrajectory(self._clips(source, split), read)

    def _clips(self, source: str | None, split: str | None) -> list[tuple[SourceReader, Clip]]:
        readers = self.sources.values() if source is None else [self.source(source)]
        return [(reader, clip) for reader in readers for clip in reader.source.clips(split)]


def _own_points(reader: SourceReader, clip: Clip, values: np.ndarray) -> np.ndarray:
    """Without those that fill a smaller mesh up."""
    mesh = reader.source.stored_mesh(clip.trajectory)
    return values[..., : mesh.points] if mesh else values


def read_manifest(root: Location) -> Manifest:
    missing = (
        f"{root} is not a dataset: it has no {FILE_NAME}. Check the path, or make one there "
        "with `pdeloom generate` or `pdeloom import`."
    )
    file = root / FILE_NAME
    content = version_1.manifest(read_header(file, FORMAT, VERSION, missing), file)
    manifest = Manifest.parse(version_2.manifest(content, file), str(file))
    for source in manifest.sources:
        for path in [
            *(one.path for one in source.all_shards),
            *(one.path for one in source.meshes),
        ]:
            if path.startswith("/") or ".." in PurePosixPath(path).parts:
                raise UsageError(f"{file} points outside its dataset, to {path}. Do not use it.")
    return manifest


def open_dataset(uri: str | os.PathLike[str] | Location, cache: Cache | None = None) -> Dataset:
    """Open the dataset at a path or URI. Nothing but its manifest is read yet."""
    root = Location.of(uri)
    root.check_reachable(by_reading=FILE_NAME)
    return Dataset.at(root, cache)
