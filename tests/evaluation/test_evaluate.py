import json
import math

import numpy as np
import pytest
import torch

from pdeloom.data.writer import write_arrays
from pdeloom.emulator.card import Card
from pdeloom.evaluation.evaluate import evaluate
from pdeloom.evaluation.overlap import hash_training_frames
from tests.evaluation.models import following, saved, untrained
from tests.support import describe, wave_dataset, waves

LINE = describe("line", (20,))


def score_of(emulator, dataset, **options):
    (score,) = evaluate(emulator, dataset.sources.values(), **options).values()
    return score


def dataset_with(folder, test, source=LINE, **options):
    return write_arrays(folder, [(source, {"train": waves(source, 2), "test": test})], **options)


def test_the_metrics_of_a_wave_that_runs_at_half_speed(tmp_path):
    """The true wave moves two cells a step, and the predicted one one."""
    truth = waves(LINE, 5)
    emulator = following(lambda u: u.roll(1, -1), [LINE], horizon=4)
    score = score_of(emulator, dataset_with(tmp_path, truth), batch_size=2)
    lag, rms = 2 * np.pi * np.arange(1, 5) / 20, np.sqrt((truth**2).mean((1, 2, 3))).mean()
    gap = 2 * np.sin(lag / 2)
    assert score.correlation_by_step == pytest.approx(np.cos(lag), abs=1e-6)
    assert score.steps_until_decorrelated == 3
    assert score.rmse_by_step == pytest.approx(rms * gap, rel=1e-5)
    assert score.rel_l2 == pytest.approx(np.sqrt((gap**2).mean()), rel=1e-5)
    assert score.rmse == pytest.approx(rms * score.rel_l2, rel=1e-5)
    assert score.vrmse == pytest.approx(gap.mean(), rel=1e-5)
    assert score.persistence_rmse_by_step == pytest.approx(rms * 2 * np.sin(lag), rel=1e-5)
    change = np.abs(np.diff(truth[:, 1:6], axis=1)).mean((0, 2, 3))
    assert score.true_tendency_by_step == pytest.approx(change / LINE.dt, rel=1e-5)
    spectrum = score.energy_spectrum
    assert spectrum["wavenumber"][1] == pytest.approx(2 * np.pi)
    assert spectrum["model"]["u"][1] == pytest.approx((truth**2).mean() / 2, rel=1e-5)
    assert (score.blown_up, score.divergence, score.drift) == (0, None, None)


def test_a_coarser_target_grid_does_not_see_an_error_inside_its_cells(tmp_path):
    zigzag = 0.1 * (-1) ** torch.arange(20)
    emulator = following(lambda u: u.roll(2, -1) + zigzag, [LINE], horizon=1)
    dataset = dataset_with(tmp_path, waves(LINE, 2))
    assert score_of(emulator, dataset).rmse == pytest.approx(0.1, rel=1e-4)
    coarse = score_of(emulator, dataset, factor=2)
    assert coarse.grid == [10]
    assert coarse.rmse < 1e-6


@pytest.mark.parametrize("growth", [1e3, math.inf, math.nan])
def test_a_blow_up_is_counted_and_stays_in_the_mean(tmp_path, growth):
    truth = waves(LINE, 4)
    truth[1] += 5
    emulator = following(lambda u: torch.where(u > 3, u * growth, u.roll(2, -1)), [LINE])
    score = score_of(emulator, dataset_with(tmp_path, truth))
    assert score.blown_up == 1
    assert score.rel_l2 > 1e3
    assert score.stable_rel_l2 < 1e-5
    assert "NaN" not in json.dumps(vars(score))
    assert "2 of 8 windows blew up, in 1 of 4 trajectories" in score.warnings()[0]


@pytest.mark.parametrize(("shift", "error"), [(0, 0), (0.5, 1)])
def test_frames_of_zeros_give_no_nan(tmp_path, shift, error):
    dataset = dataset_with(tmp_path, 0 * waves(LINE, 2))
    score = score_of(following(lambda u: u + shift, [LINE]), dataset)
    assert score.rel_l2 == error
    json.dumps(vars(score), allow_nan=False)


def trained_on(dataset):
    reader = dataset.source("line")
    return Card(trained_frames=hash_training_frames([(reader, reader.source.clips("train"))]))


def test_an_ancestors_training_data_are_recognised_cropped_in_another_dataset(tmp_path):
    old = wave_dataset(tmp_path / "old", [LINE], frames=12)
    emulator, copied = untrained([LINE]), old.trajectories(split="train")[7][3:9]
    parent = {"reference": "first", "weights_sha256": "", "card": trained_on(old).model_dump()}
    emulator.model_config = emulator.model_config.replace(card={"parent": parent})
    test = np.stack([waves(LINE, 1, 6, seed=9)[0], copied])
    score = score_of(emulator, dataset_with(tmp_path / "new", test, batch_bytes=200))
    assert [(o.model, o.trajectories) for o in score.overlap] == [("its ancestor first", [3])]
    assert score_of(emulator, old).seen_in_training == 0
    assert score_of(emulator, old, split="train").seen_in_training == 12


def test_a_shared_initial_state_does_not_count_as_overlap(tmp_path):
    frames = waves(LINE, 6)
    frames[:, 0] = frames[0, 0]
    dataset = write_arrays(tmp_path, [(LINE, {"train": frames[:4], "test": frames[4:]})])
    emulator = untrained([LINE])
    emulator.model_config = emulator.model_config.replace(card=trained_on(dataset).model_dump())
    assert score_of(emulator, dataset).seen_in_training == 0


def test_the_command_picks_known_sources_and_refuses_what_does_not_fit(cli, tmp_path):
    wave_dataset(tmp_path / "data", [LINE, describe("other", (20,))])
    words = ["evaluate", saved(untrained([LINE]), tmp_path / "m"), "--data", tmp_path / "data"]
    assert "--source" in cli.refusal(*words)
    assert list(cli.json(*words, "--source", "line")["sources"]) == ["line"]
    assert len(cli.json(*words, "--as-source", "line")["sources"]) == 2
    words += ["--source", "line"]
    assert "does not divide the grid" in cli.refusal(*words, "--factor", 3)
    assert "at most 6 steps" in cli.refusal(*words, "--steps", 7)
    assert "is a file" in cli.refusal(*words, "--report", tmp_path / "m/model.json")


def test_a_recipe_can_be_given_in_place_of_its_dataset(cli, tmp_path):
    source = {"equation": "kuramoto_sivashinsky", "grid": [32], "dt": 0.1, "frames": 5, "test": 1}
    (recipe := tmp_path / "ks.yaml").write_text(json.dumps({"sources": {"ks": source}}))
    model = saved(untrained([LINE]), tmp_path / "m")
    found = cli.json(
        "evaluate", model, "--data", recipe, "--as-source", "line", "--allow", "domain"
    )
    assert found["sources"]["ks"]["grid"] == [32]
