"""`pdeloom.evaluate` of functions and plain torch modules."""

import json

import numpy as np
import pytest
import torch
from torch import nn

import pdeloom
from pdeloom.data.writer import write_arrays
from pdeloom.fields.description import Input
from tests.models.test_hybrid import model_of
from tests.support import describe, driven, make_plan, mixed_dataset, wave_dataset, waves


def persistence(history):
    return history[:, -1]


def exact(history):
    """Any sine of time obeys this recurrence. The waves turn by a tenth in each step."""
    return 2 * np.cos(0.2 * np.pi) * history[:, 1] - history[:, 0]


def score(function, data, **flags):
    (found,) = pdeloom.evaluate(function, data, **{"history": 2} | flags)["sources"].values()
    return found


@pytest.fixture
def data(tmp_path):
    return wave_dataset(tmp_path / "data", [describe("a", (8,))])


def test_the_baselines_as_functions_score_as_the_baselines(tmp_path):
    data = mixed_dataset(tmp_path / "data")
    for name, function in [
        ("persistence", persistence),
        ("extrapolation", lambda history: (2 * history[:, 1:] - history[:, :1]).numpy()),
    ]:
        found = pdeloom.evaluate(function, data, history=2, steps=3)["sources"]
        assert list(found) == ["one", "two", "line"]
        for one in found.values():
            assert one["nrmse"] == pytest.approx(one["baselines"][name], rel=1e-6)
            assert one["verdict"].startswith("No better than a baseline")


def test_a_models_rollout_as_a_function_scores_as_the_model(data, tmp_path):
    model = model_of(make_plan(tmp_path / "run", data))
    theirs = score(lambda history: model.rollout(history, 1), data)
    (ours,) = pdeloom.evaluate(model, data)["sources"].values()
    assert theirs.keys() == ours.keys()
    assert theirs["nrmse_by_step"] == pytest.approx(ours["nrmse_by_step"], rel=1e-4)


def test_an_exact_step_gets_a_good_verdict_a_free_run_and_a_report(tmp_path):
    data = wave_dataset(tmp_path / "data", [driven(describe("a", (8, 8)))])

    def in_place(history):
        frame = exact(history.nan_to_num_())
        history.zero_()
        return frame

    found = score(in_place, data, free_steps=30, factor=2, report=tmp_path / "report")
    assert found["nrmse"] < 1e-5
    assert found["verdict"].startswith("Accurate")
    assert (found["grid"], found["free_run"]["blown_up"]) == ([4, 4], 0)
    assert json.loads((tmp_path / "report/report.json").read_text())["model"] == "in_place"
    with pytest.raises(pdeloom.UsageError, match="nan_to_num"):
        score(lambda history: history[:, -1].roll(1, 2), data)


def test_a_function_that_diverges_has_blown_up(data):
    found = score(lambda history: 30 * history[:, -1], data)
    assert found["blown_up"] == found["trajectories"] == 3
    assert found["verdict"].startswith("Not reliable")


def test_a_function_gets_the_inputs_and_the_levels_that_windows_have(tmp_path):
    """u' = u + kappa q', on a level that float32 could not carry it on."""
    source = describe("a", (8,), inputs=[Input(name="kappa"), Input(name="q", in_time=True)])
    source = source.replace(fields=[source.fields[0].replace(datum=1e8)])
    random = np.random.default_rng(0)
    kappa, q = random.uniform(1, 2, 6), random.normal(size=(6, 8))
    u = waves(source, 6)[:, :1] + (kappa[:, None] * q).cumsum(1)[..., None, None]
    splits = {"train": np.float32(u[:4]), "test": np.float32(u[4:])}
    data = write_arrays(tmp_path / "data", [(source, splits)], inputs={"kappa": kappa, "q": q})
    seen = []

    def step(history, inputs):
        seen.append({"history": history[0], "inputs": {k: v[0] for k, v in inputs.items()}})
        return history[:, -1] + (inputs["kappa"] * inputs["q"][:, -1])[:, None, None]

    assert score(step, data)["nrmse"] < 1e-5
    item = data.windows(2, 1, split="test")[0]
    assert item["history"].min() > 9e7
    torch.testing.assert_close(seen[0], {k: item[k] for k in seen[0]}, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_module_is_scored_in_evaluation_mode_and_left_as_it_was(data, dtype):
    layers = (
        nn.Flatten(1, 2),
        nn.BatchNorm1d(2, eps=1e-12),
        nn.Dropout(),
        nn.Conv1d(2, 1, 1, bias=False),
    )
    module = nn.Sequential(*layers).to(dtype)
    module[3].eval().weight.data[0, :, 0] = torch.tensor([-1, 2 * np.cos(0.2 * np.pi)])
    assert score(module, data)["nrmse"] < 1e-5
    assert [layer.training for layer in module] == [True, True, True, False]
    assert module[1].num_batches_tracked == 0


def test_mistakes_name_the_way_out(data):
    for model, flags, message in [
        (persistence, {}, "pass history="),
        (persistence, {"history": 0}, "at least 1"),
        (persistence, {"history": 8}, "8 frames, too few"),
        ("builtin:base", {"history": 2}, "Leave history= out"),
        (lambda history: history, {"history": 2}, r"next frame is .* \[3, 1, 8\]"),
        (lambda history: None, {"history": 2}, "not numbers"),
    ]:
        with pytest.raises(pdeloom.UsageError, match=message):
            pdeloom.evaluate(model, data, **flags)
    with pytest.raises(RuntimeError, match=r"\[batch, time, field, ...\] = \[3, 2, 1, 8\]"):
        score(nn.Conv1d(2, 1, 1), data)
