"""Fine-tuning from the command's request to trained weights, without MLflow."""

import numpy as np
import pytest
import torch

import pdeloom
from pdeloom.base.errors import UsageError
from pdeloom.base.presets import presets
from pdeloom.base.storage import Location
from pdeloom.data.writer import write_arrays
from pdeloom.emulator.emulator import Emulator
from pdeloom.evaluation.evaluate import evaluate
from pdeloom.launch.request import make_request
from pdeloom.training.config_files import read_config
from pdeloom.training.initial import initial_emulator, prepare
from pdeloom.training.local import train_here
from pdeloom.training.plan import RunData, RunPlan, UserOverrides
from tests.evaluation.models import saved, untrained
from tests.models.hre_support import conserving, random_emulator
from tests.support import (
    TINY_LNO,
    describe,
    driven,
    given_inputs,
    last_checkpoint,
    make_plan,
    wave_dataset,
    waves,
)

FLOW = describe("flow", (8, 8), "uv", equation="waves", coefficients={"speed": 1})
HISTORY = waves(FLOW, 1, 4)[0]


def trained(plan):
    train_here(plan)
    last = last_checkpoint(plan)
    return Emulator.with_weights(last.model_config, last.weights)


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parent")
    dataset = wave_dataset(folder / "data", [describe("other", (6,)), FLOW])
    return saved(trained(make_plan(folder / "run", dataset, steps=20, history=3)), folder / "model")


@pytest.fixture
def start(parent, tmp_path):
    """The plan, the model at step 0 and the log of a run on waves described as `source`."""

    def build(source, *overrides, scale=1, preset="finetune-quick", model=parent):
        frames = {"train": scale * waves(source, 10, seed=5)}
        dataset, log = write_arrays(tmp_path / "data", [(source, frames)]), []
        flags = {"init_from": str(model), "data": str(dataset.root)}
        request = make_request(
            preset, UserOverrides(overrides=("steps=4", *overrides), flags=flags)
        )
        plan = RunPlan.of(request.config, [dataset], Location.of(tmp_path / "run"))
        emulator = initial_emulator(plan, RunData(plan), request.parent, log.append)
        prepare(plan, RunData(plan), emulator)
        return plan, emulator, "\n".join(log)

    return build


@pytest.mark.parametrize(
    ("source", "overrides"),
    [
        (FLOW, []),
        (FLOW.replace(name="faster", coefficients={"speed": 2}), []),
        (describe("renamed", (8, 8), "pq"), ["as_source=flow"]),
        (FLOW, ["history=4"]),
    ],
)
def test_the_first_prediction_is_the_parents(start, parent, source, overrides):
    _, child, log = start(source, *overrides)
    expected = pdeloom.load(parent).rollout(HISTORY, 3, "flow")
    np.testing.assert_allclose(child.rollout(HISTORY, 3), expected, atol=1e-5)
    assert "and the statistics, from 'flow'" in log
    assert "New" not in log


@pytest.mark.parametrize(
    ("source", "overrides", "scale", "news"),
    [
        (describe("gas", (8, 8), "uvp"), [], 1e4, "weights of u, v, p; the statistics"),
        (describe("flow", (8, 8), "vp"), [], 1, "weights of p; the statistics"),
        (describe("line", (12,)), ["history=1"], 1e-4, "older ones are dropped"),
        (describe("flow", (16, 16), "uv"), [], 1, "the grid, [16, 16] for [8, 8]"),
        (FLOW, [], 1024, "New for 'flow': the statistics"),
    ],
)
def test_on_other_data_the_first_output_is_of_their_size(start, source, overrides, scale, news):
    plan, child, log = start(source, *overrides, scale=scale)
    frames = scale * waves(source, 1, 3)[0]
    assert 0.5 < child.rollout(frames, 1).std() / frames.std() < 2
    assert news in log
    assert "Kept from the parent: trunk, phca, branch, propagator, output" in log
    assert np.isfinite(trained(plan).rollout(frames, 3)).all()


@pytest.mark.parametrize(
    ("preset", "moving"),
    [
        ("finetune-quick", {"trunk", "phca", "branch", "propagator", "output"}),
        ("finetune-phca-quick", {"phca"}),
        ("finetune-others-quick", {"trunk", "branch", "propagator", "output"}),
    ],
)
def test_a_preset_moves_the_parts_that_it_names(start, preset, moving):
    plan, child, _ = start(FLOW, preset=preset)
    before, after = child.model.state_dict(), trained(plan).model.state_dict()
    assert {k.partition(".")[0] for k in before if not torch.equal(before[k], after[k])} == moving


def test_a_fraction_of_the_data_is_part_of_a_larger_one(start):
    plan, _, _ = start(FLOW, "data_fraction=0.3")
    larger = RunData(plan.replace(config=plan.config.replace(data_fraction=0.5)))
    few, more = (set(data.training_clips(data.readers[0])) for data in (RunData(plan), larger))
    assert (len(few), len(more)) == (3, 5)
    assert few < more


@pytest.mark.parametrize(
    ("source", "overrides", "message"),
    [
        (FLOW, ["model.width=32"], "model.width=32 would change the architecture"),
        (FLOW, ["model={depth: 2}"], "would change the architecture"),
        (FLOW, ["as_source=other"], "but the parent's 'other' has u in 1D"),
        (FLOW, ["as_source=flo"], "Did you mean 'flow'"),
        (describe("gas", (8, 8)), ["stages=[{train: phca}]"], "would stay random"),
    ],
)
def test_what_fine_tuning_cannot_do_is_refused(start, source, overrides, message):
    with pytest.raises(UsageError, match=message):
        start(source, *overrides)


def test_an_hre_is_fine_tuned_on_other_fields_and_another_grid(start, tmp_path):
    model = saved(random_emulator([conserving((16,))], factor=2), tmp_path / "hre")
    source = describe("line", (32,))
    plan, _, log = start(source, model=model)
    assert "New for 'line': the input and output weights of u" in log
    assert trained(plan).rollout(waves(source, 1)[0], 2).shape == (2, 1, 16)


def test_a_convolutional_model_is_refused_data_of_another_dimension(start, tmp_path):
    model = saved(random_emulator([conserving((16,))], factor=2), tmp_path / "hre")
    with pytest.raises(UsageError, match="serves one dimension"):
        start(describe("plane", (16, 16)), model=model)


def test_the_two_stage_preset_learns_to_step_in_latent_space(tmp_path):
    preset = read_config("lnop-two-stage-quick", UserOverrides())
    switches = preset.model.model_dump(include={"latent_rollout", "skip", "residual"})
    dataset = wave_dataset(tmp_path / "data", [describe("line", (12,))])
    settings = {"model": TINY_LNO | switches, "stages": preset.stages, "optimizer": {"lr": 0.02}}
    emulator = trained(make_plan(tmp_path / "run", dataset, steps=160, horizon=3, **settings))
    score = evaluate(emulator, dataset.sources.values())["line"]
    assert score.rel_l2 < 0.5 * score.persistence_rel_l2


def test_every_paper_size_fine_tuning_preset_fits_its_recipe_and_parent(tmp_path):
    pretraining = make_request("lnop-s-paper", UserOverrides())
    sources = [outline.description for outline in pretraining.data[0].outlines]
    model = saved(untrained(sources, history=10), tmp_path / "model")
    names = [
        n for n in presets("config") if n.startswith(("transfer", "finetune")) and "paper" in n
    ]
    configs = [
        make_request(n, UserOverrides(flags={"init_from": str(model)})).config for n in names
    ]
    # 500 epochs of 1000 trajectories, four at a time.
    found = {(c.data, c.data_fraction, c.steps) for c in configs if c.name.startswith("transfer")}
    assert found == {
        ((f"ns-{viscosity}-paper",), share / 100, 500 * 10 * share // 4)
        for viscosity in ("1e-4", "1e-3")
        for share in (10, 30, 50, 80, 100)
    }


def wave_run(folder, scale=1, test_seed=2):
    seeds = {"train": 0, "validation": 1, "test": test_seed}
    frames = {split: scale * (waves(FLOW, 6, seed=seed) + 0.5) for split, seed in seeds.items()}
    dataset = write_arrays(folder / "data", [(FLOW, frames)])
    emulator = trained(make_plan(folder / "run", dataset, steps=12, validate_every=3))
    return emulator, evaluate(emulator, dataset.sources.values())["flow"]


def test_neither_units_nor_test_data_reach_the_weights(tmp_path):
    (usual, score), (_, scaled) = wave_run(tmp_path / "a"), wave_run(tmp_path / "b", scale=1024)
    assert (scaled.rel_l2, scaled.vrmse) == pytest.approx((score.rel_l2, score.vrmse), rel=1e-9)
    assert scaled.rmse == pytest.approx(1024 * score.rmse, rel=1e-9)
    other, other_score = wave_run(tmp_path / "c", test_seed=3)
    assert other_score.rel_l2 != score.rel_l2
    assert other.model_config == usual.model_config
    torch.testing.assert_close(other.state_dict(), usual.state_dict(), rtol=0, atol=0)


def fine_tuned(parent, source, tmp_path):
    """The child as it starts, and what was said of it."""
    plan, said = make_plan(tmp_path, wave_dataset(tmp_path / "child", [source])), []
    return initial_emulator(plan, RunData(plan), parent, said.append), " ".join(said)


def parent_of(sources, tmp_path):
    plan = make_plan(tmp_path / "parent", wave_dataset(tmp_path / "parents", sources))
    last = last_checkpoint(plan)
    return Emulator.with_weights(last.model_config, last.weights)


def test_new_inputs_start_unread_and_known_ones_keep_their_weights(tmp_path):
    wide = driven(describe("a", (8, 6))).replace(fields=describe("a", (8, 6)).fields)
    parent = parent_of([wide.replace(inputs=wide.inputs[2:3])], tmp_path)
    child, said = fine_tuned(parent, wide, tmp_path)
    history, inputs = waves(wide, 1)[0, :2], {k: v[0] for k, v in given_inputs(wide, 1, 4).items()}
    expected = parent.rollout(history, 2, inputs={"q": inputs["q"]})
    np.testing.assert_allclose(child.rollout(history, 2, inputs=inputs), expected, atol=1e-6)
    assert "the inputs kappa, depth, wind, from 0" in said


def test_a_source_that_plainly_fits_is_borrowed_and_an_uncertain_one_named(tmp_path):
    ours = describe("w", (8, 6), "w")
    parent = parent_of([ours, describe("h", (8, 6), "h", "wall")], tmp_path)
    child, _ = fine_tuned(parent, describe("mine", (8, 6), ["vorticity"]), tmp_path / "a")
    history = waves(ours, 1)[0, :2]
    np.testing.assert_array_equal(child.rollout(history, 2), parent.rollout(history, 2, "w"))
    _, said = fine_tuned(parent, describe("mine", (8, 6)).replace(dt=7), tmp_path / "b")
    assert "learns faster with --as-source w or --as-source h" in said
