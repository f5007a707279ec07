"""Going on from a parent: what it has already seen, and what it forgets."""

import numpy as np
from mlflow import MlflowClient

import pdeloom
from pdeloom.data.writer import write_arrays
from pdeloom.emulator.card import Card
from pdeloom.evaluation.overlap import find_overlap, hash_training_frames
from pdeloom.tracking.server import tracking_uri
from pdeloom.training.validation import validation_key
from tests.support import describe, make_plan, waves

QUICK = ["lnop-quick", "engine=plain", "free_steps=0", "model.width=16", "augment=none"]


def stored(folder, name, runs, **splits):
    splits = {"train": runs[:8], "validation": runs[8:10], "test": runs[10:]} | splits
    return write_arrays(folder / name, [(describe(name, (16,)), splits)]).root


def test_a_source_that_got_worse_is_named_on_the_card_and_in_predictions(cli, tmp_path):
    runs = waves(describe("a", (16,)), 12)
    old, new = stored(tmp_path, "old", runs), stored(tmp_path, "new", runs[:, ::-1][..., ::-1] ** 3)
    parent = cli.json("train", *QUICK, "steps=60", "--data", old)
    words = [*QUICK, "steps=30", "optimizer.lr=0.05", "--init-from", parent["model"]]
    child = cli.json("train", *words, "--data", new)
    now = cli.json("evaluate", child["model"], "--data", old)["sources"]["old"]["nrmse"]
    figures = f"went from {parent['sources']['old']['nrmse']:.3g} to {now:.3g}"
    assert [
        w for w in child["warnings"] if w.startswith("'old': It has got worse") and figures in w
    ]
    card = MlflowClient(tracking_uri()).get_model_version("lnop-quick", "2").description
    assert "**Warning** on `old`: It has got worse" in card
    flags = ["--input", old, "--source", "old", "--out", tmp_path / "out.npz"]
    assert figures in " ".join(cli.json("predict", child["model"], *flags)["warnings"])

    still = cli.json("train", *words, "optimizer.lr=1e-9", "steps=2", "--data", new)
    assert pdeloom.load(still["model"]).card.degraded == {}


def test_overlap_with_a_parent_is_reported_before_training_for_validation_too(cli, tmp_path):
    runs = waves(describe("a", (16,)), 12)
    parent = cli.json("train", *QUICK, "steps=2", "--data", stored(tmp_path / "1", "a", runs))
    leaky = stored(
        tmp_path / "2", "a", waves(describe("a", (16,)), 12, seed=1), validation=runs[7:9]
    )
    done = cli.run("train", *QUICK, "steps=2", "--data", leaky, "--init-from", parent["model"])
    before = " ".join(done.stderr.partition("Training:")[0].split())
    warning = "1 of 2 validation trajectories were training data of its ancestor"
    assert warning in before
    assert warning in " ".join(done.stdout.split())


def test_a_shared_first_frame_is_no_overlap(tmp_path):
    runs = waves(describe("a", (16,)), 12)
    first, second = (
        pdeloom.open_dataset(stored(tmp_path, name, values)).source(name)
        for name, values in (
            ("a", runs),
            ("b", runs * np.float32(0.9 ** np.arange(8))[:, None, None]),
        )
    )
    clips = first.source.clips("train")
    card = Card(trained_frames=hash_training_frames([(first, clips)]))
    assert [len(found.trajectories) for found in find_overlap(card, first, clips)] == [8]
    assert find_overlap(card, second, clips) == []


def test_the_champions_key_covers_every_scored_window(tmp_path):
    """The first windows are the same in all, and the train split plays no part."""
    source, keys = describe("a", (4096,)), []
    runs = waves(source, 3, 8)
    changed = np.concatenate([runs[:, :6], -runs[:, 6:]], 1)
    for number, held_out in enumerate([runs[:, :4], runs, changed, runs]):
        splits = {"train": runs[: 1 + number // 3], "validation": held_out[2:]}
        data = write_arrays(tmp_path / f"{number}/data", [(source, splits)])
        config = make_plan(tmp_path / str(number), data, horizon=2).config
        keys.append(validation_key(config, config.stages[0], [data.source("a")], 1))
    assert len(set(keys)) == 3
    assert keys[1] == keys[3]
