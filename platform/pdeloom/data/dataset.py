"""An immutable dataset, opened for reading."""

import os
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from pdeloom.base.errors import UsageError, suggest
from pdeloom.base.storage import Location
from pdeloom.base.stored import read_header
from pdeloom.data import version_1, version_2
from pdeloom.data.cache import Cache
from pdeloom.data.manifest import FILE_NAME, FORMAT, VERSION, Clip, Manifest
from pdeloom.data.reader import SourceReader

if TYPE_CHECKING:
    import xarray as xr

    from pdeloom.data.windows import Windows

T = TypeVar("T")


class PerTrajectory(Sequence[T]):
    """Something of each trajectory, read when it is asked for."""

    def __init__(
        self,
        dataset: "Dataset",
        clips: list[tuple[str, Clip]],
        read: Callable[[SourceReader, Clip], T],
    ) -> None:
        self._dataset, self._clips, self._read = dataset, clips, read

    def __len__(self) -> int:
        return len(self._clips)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return PerTrajectory(self._dataset, self._clips[index], self._read)
        source, clip = self._clips[index]
        return self._read(self._dataset.sources[source], clip)


class Dataset:
    """Trajectories of one or more sources. It can be pickled, and read in a forked process."""

    def __init__(self, root: Location, manifest: Manifest, cache: Cache | None = None) -> None:
        self.root, self.manifest = root, manifest
        self._readers = {os.getpid(): self._open(cache or Cache(0))}

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self.root, self.manifest)

    @classmethod
    def at(cls, root: Location, cache: Cache | None = None) -> "Dataset":
        """Unlike `open_dataset`, this waits out an outage of the store."""
        return cls(root, read_manifest(root), cache)

    @property
    def digest(self) -> str:
        return self.manifest.digest

    @property
    def sources(self) -> dict[str, SourceReader]:
        """By name. Each process has its own, since connections and locks do not survive a fork."""
        if (process := os.getpid()) not in self._readers:
            self._readers[process] = self._open(Cache(0))
        return self._readers[process]

    def source(self, name: str) -> SourceReader:
        if name not in self.sources:
            raise UsageError(f"{self.root} has no source '{name}'. {suggest(name, self.sources)}")
        return self.sources[name]

    def trajectories(
        self, source: str | None = None, split: str | None = None
    ) -> Sequence[np.ndarray]:
        """The predicted fields, [time, field, x(, y)] in physical units and NaN where masked.

        Args:
            source: A source's name, or None for all of them.
            split: "train", "validation" or "test", or None for all trajectories, whole.
        """
        return PerTrajectory(self, self._clips(source, split), _read_fields)

    def inputs(
        self, source: str | None = None, split: str | None = None
    ) -> Sequence[dict[str, Any]]:
        """For each of `trajectories`, its inputs by name, as `rollout` takes them.

        Args:
            source: A source's name, or None for all of them.
            split: "train", "validation" or "test", or None for all trajectories, whole.
        """
        return PerTrajectory(self, self._clips(source, split), _read_inputs)

    def windows(
        self, history: int, steps: int, source: str | None = None, split: str | None = "train"
    ) -> "Windows":
        """A torch dataset of every run of `history + steps` consecutive frames.

        An item has the tensors `history` and `target`, both [time, field, x(, y)] in physical
        units and NaN where masked. If the source has inputs, it also has `inputs`, by name.

        Args:
            history: The number of frames that a prediction starts from.
            steps: The number of frames to predict.
            source: A source's name, or None for all of them, which must then have equal shapes.
            split: "train", "validation" or "test", or None for all trajectories, whole.
        """
        from pdeloom.data.windows import Windows

        return Windows(self, self._clips(source, split), history, steps)

    def to_xarray(self, source: str | None = None, split: str | None = None) -> "xr.Dataset":
        """A source's fields and inputs over `sample`, `time` and its axes, read when they are used.

        Args:
            source: A source's name, which is needed if the dataset has several.
            split: "train", "validation" or "test", or None for all trajectories, whole.
        """
        from pdeloom.data.xarray_view import xarray_view

        if source is None and len(self.sources) > 1:
            names = ", ".join(self.sources)
            raise UsageError(f"{self.root} has several sources. Pass source= with one of: {names}.")
        source = source or next(iter(self.sources))
        return xarray_view(self, source, [clip for _, clip in self._clips(source, split)])

    def _open(self, cache: Cache) -> dict[str, SourceReader]:
        return {one.name: SourceReader(self.root, one, cache) for one in self.manifest.sources}

    def _clips(self, source: str | None, split: str | None) -> list[tuple[str, Clip]]:
        readers = self.sources.values() if source is None else [self.source(source)]
        return [(reader.name, clip) for reader in readers for clip in reader.source.clips(split)]


def _read_fields(reader: SourceReader, clip: Clip) -> np.ndarray:
    return reader.description.physical(_own_points(reader, clip, reader.read([clip])[0]))


def _read_inputs(reader: SourceReader, clip: Clip) -> dict[str, Any]:
    found = {one: reader.input(one, [clip])[0] for one in reader.description.inputs}
    return {i.name: _own_points(reader, clip, v) if i.in_space else v for i, v in found.items()}


def _own_points(reader: SourceReader, clip: Clip, values: np.ndarray) -> np.ndarray:
    """Without the points that pad a smaller mesh to the size of the largest."""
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
    """Open the dataset at a path or URI. Nothing but its manifest is read yet.

    Args:
        uri: The dataset's folder, on a disk or in an object store.
        cache: Keeps frames that have been read. By default none are kept.
    """
    root = Location.of(uri)
    root.check_reachable(by_reading=FILE_NAME)
    return Dataset.at(root, cache)
