"""Making a dataset: shards first, the manifest last, so that nothing half-made opens."""

import os
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PurePosixPath

import numpy as np

from pdeloom.base.errors import UsageError
from pdeloom.base.storage import Location
from pdeloom.data.dataset import Dataset, read_manifest
from pdeloom.data.manifest import FILE_NAME, Clip, Manifest, Source, Span, Split
from pdeloom.data.shards import BATCH_BYTES, write_shard
from pdeloom.data.statistics import combine, summarise
from pdeloom.fields.description import Description


class Draft:
    """A dataset being written. One that it replaces stays whole until `commit`."""

    def __init__(
        self, uri: str | os.PathLike[str] | Location, overwrite: bool = False, token: str = ""
    ) -> None:
        """Drafts with the same `token` share a folder, so one can continue another's work."""
        self.root = Location.of(uri)
        self.root.check_reachable()
        self.folder = f"shards/{token or uuid.uuid4().hex[:12]}"
        self._overwrite = overwrite
        self._replaced()

    def shard_path(self, source: int, shard: int) -> str:
        # Numbers, because a source's name is the user's text.
        return f"{self.folder}/{source:02d}-{shard:05d}.arrow"

    def commit(self, sources: Iterable[Source]) -> Dataset:
        manifest = Manifest(sources=tuple(sources))
        stale = self._replaced()
        (self.root / FILE_NAME).write(manifest.model_dump_json().encode())
        for folder in stale - {self.folder}:
            (self.root / folder).remove()
        return Dataset(self.root, manifest)

    def discard(self) -> None:
        (self.root / self.folder).remove()

    def _replaced(self) -> set[str]:
        """The shard folders of the dataset that is already here."""
        if self.root.fs.isfile(self.root.path):
            raise UsageError(f"{self.root} is a file, and a dataset is a folder. Choose another.")
        if not (self.root / FILE_NAME).exists():
            return set()
        if not self._overwrite:
            raise UsageError(
                f"{self.root} already holds a dataset. Choose another place, or pass --overwrite."
            )
        paths = (shard.path for s in read_manifest(self.root).sources for shard in s.shards)
        folders = {PurePosixPath(path).parent for path in paths}
        return {str(folder) for folder in folders if str(folder.parent) == "shards"}


def write_arrays(
    uri: str | os.PathLike[str] | Location,
    sources: Sequence[tuple[Description, Mapping[Split, np.ndarray]]],
    batch_bytes: int = BATCH_BYTES,
) -> Dataset:
    """Store arrays [trajectory, time, field, x(, y)] that are already described and split."""
    draft, written = Draft(uri), []
    for number, (description, arrays) in enumerate(sources):
        shards, clips = [], {}
        summaries: list[np.ndarray] = []
        for index, (split, array) in enumerate(arrays.items()):
            path, frames = draft.shard_path(number, index), array.shape[1]
            with write_shard(draft.root, path, description.frame_shape, frames, batch_bytes) as out:
                out.write(array)
            shards.append(out.shard)
            clips[split] = [Clip(len(summaries) + i, 0, frames) for i in range(len(array))]
            summaries += map(summarise, array)
        splits = {split: Span.covering(members) for split, members in clips.items()}
        statistics = combine(summaries, clips.get("train", ()))
        written.append(
            Source(
                description=description, shards=tuple(shards), splits=splits, statistics=statistics
            )
        )
    return draft.commit(written)
