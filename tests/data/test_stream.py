from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pdeloom.data.manifest import Clip
from pdeloom.data.sampling import Interleaving, Shuffle
from pdeloom.data.stream import ClipShape, SourceFeed, Stream
from pdeloom.data.writer import write_arrays
from tests.support import describe


@pytest.fixture(scope="module")
def feeds(tmp_path_factory):
    # A frame holds 100 times its trajectory plus its time.
    numbers = (100 * np.arange(7)[:, None] + np.arange(9))[..., None, None] * np.ones((1, 4))
    sources = [(describe(name, (4,)), {"train": numbers[:5], "test": numbers[5:]}) for name in "ab"]
    dataset = write_arrays(tmp_path_factory.mktemp("stream"), sources)
    return [SourceFeed(r, r, r, r.source.clips("train")) for r in dataset.sources.values()]


@given(step=st.integers(0, 10**6), workers=st.sampled_from([2, 3, 6]), seed=st.integers(0, 99))
def test_workers_together_read_the_same_batch_as_one_worker(feeds, step, workers, seed):
    def read(rank, size):
        return Stream(feeds, ClipShape(2, 3), seed, 12, 2, rank, size).micro_batches(step)

    for whole, *shares in zip(read(0, 1), *(read(r, workers) for r in range(workers)), strict=True):
        assert {share.source for share in shares} == {whole.source}
        assert torch.equal(torch.cat([share.history for share in shares]), whole.history)
        assert torch.equal(whole.targets[:, 0], whole.history[:, -1] + 1)
        assert whole.targets.max() < 500


def test_prefetching_from_any_step_keeps_the_order(feeds):
    stream = Stream(feeds, ClipShape(2, 1, windows=3), 0, 4)
    for step, (batch,) in zip(range(5, 20), stream.prefetched(range(5, 20)), strict=True):
        assert torch.equal(batch.history, stream.micro_batches(step)[0].history)


def test_each_epoch_holds_every_clip_once_in_a_new_order():
    shuffle = Shuffle([Clip(0, 0, 9), Clip(3, 4, 10)], 3, (0,))
    every = [Clip(0, s, s + 3) for s in range(7)] + [Clip(3, s, s + 3) for s in range(4, 8)]
    first, second = ([shuffle[11 * epoch + i] for i in range(11)] for epoch in range(2))
    assert sorted(first) == sorted(second) == every
    assert first != second


@given(st.lists(st.floats(0.1, 10), min_size=1, max_size=5))
def test_sources_are_interleaved_by_weight(weights):
    order, seen = Interleaving(weights), Counter()
    for index in range(3000):
        source, turn = order[index]
        assert turn == seen[source]
        seen[source] += 1
    shares = [seen[source] / 3000 for source in range(len(weights))]
    assert shares == pytest.approx(np.array(weights) / sum(weights), abs=0.005)
