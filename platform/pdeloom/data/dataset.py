"""An immutable dataset, opened for reading."""

import os
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from pdeloom.base.errors import UsageError, suggest
from pdeloom.base.storage import Location
from pdeloom.base.stored import read_header
from pdeloom.data.cache import Cache
from pdeloom.data.manifest import FILE_NAME, FORMAT, VERSION, Clip, Manifest
from pdeloom.data.reader import SourceReader


class Trajectories(Sequence[np.ndarray]):
    """Float32 arrays [time, field, x(, y)] in physical units, each read when it is asked for."""

    def __init__(self, items: list[tuple[SourceReader, Clip]]) -> None:
        self._items = items

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Trajectories(self._items[index])
        reader, clip = self._items[index]
        return reader.read([clip])[0]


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

    def trajectories(self, source: str | None = None, split: str | None = None) -> Trajectories:
        """Those of one source or all; of one split, or with None all of them, whole."""
        readers = self.sources.values() if source is None else [self.source(source)]
        return Trajectories([(r, clip) for r in readers for clip in r.source.clips(split)])


def read_manifest(root: Location) -> Manifest:
    missing = (
        f"{root} is not a dataset: it has no {FILE_NAME}. Check the path, or make one there "
        "with `pdeloom generate` or `pdeloom import`."
    )
    file = root / FILE_NAME
    manifest = Manifest.parse(read_header(file, FORMAT, VERSION, missing), str(file))
    for shard in (shard for source in manifest.sources for shard in source.shards):
        if shard.path.startswith("/") or ".." in PurePosixPath(shard.path).parts:
            raise UsageError(f"{file} points outside its dataset, to {shard.path}. Do not use it.")
    return manifest


def open_dataset(uri: str | os.PathLike[str] | Location, cache: Cache | None = None) -> Dataset:
    """Open the dataset at a path or URI. Nothing but its manifest is read yet."""
    root = Location.of(uri)
    root.check_reachable()
    return Dataset.at(root, cache)
