"""Coarsened copies of a source, derived on first use and kept by (digest, factor)."""

import torch

from pdeloom.base.storage import Location
from pdeloom.data.cache import Cache
from pdeloom.data.dataset import Dataset
from pdeloom.data.manifest import FILE_NAME, Clip
from pdeloom.data.reader import SourceReader
from pdeloom.data.shards import write_shard
from pdeloom.data.writer import Draft
from pdeloom.fields.coarsening import coarsen, coarsen_description

# Coarse frames are small, and a sample should fetch little more than it uses.
_BATCH_BYTES = 384


def level(
    dataset: Dataset, source: str, factor: int, storage: Location, cache: Cache
) -> SourceReader:
    """A reader of one source's fields on its grid coarsened by `factor`."""
    if factor == 1:
        return dataset.source(source)
    number = list(dataset.sources).index(source)
    root = storage / f"levels/{dataset.digest}-{number}-x{factor}"
    if not (root / FILE_NAME).exists():
        _derive(dataset.source(source), factor, root)
    return Dataset.at(root, cache).source(source)


def _derive(fine: SourceReader, factor: int, root: Location) -> None:
    # Two processes that derive one level at once write the same bytes to the same names.
    draft = Draft(root, overwrite=True, token="level")
    coarse = coarsen_description(fine.description, factor).replace(inputs=())
    shards, first = [], 0
    for index, shard in enumerate(fine.source.shards):
        path = draft.shard_path(0, index)
        with write_shard(root, path, coarse.frame_shape, shard.frames, _BATCH_BYTES) as out:
            for trajectory in range(first, first + shard.trajectories):
                for piece in fine.pieces(Clip(trajectory, 0, shard.frames)):
                    out.write(coarsen(torch.from_numpy(piece), fine.description, factor).numpy())
        shards.append(out.shard)
        first += shard.trajectories
    changes = {"inputs": {}, "mask": None, "origin": {"factor": factor}}
    draft.commit([fine.source.replace(description=coarse, shards=shards, **changes)])
