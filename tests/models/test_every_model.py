import json
from pathlib import Path

import numpy as np
import pytest
import torch

import pdeloom
from pdeloom.base.presets import presets
from pdeloom.base.storage import Location
from pdeloom.models.registry import ARCHITECTURES, built_in
from pdeloom.training.config_files import read_config
from pdeloom.training.dummy_data import dummy_emulator, random_batch
from pdeloom.training.local import train_here
from pdeloom.training.loop import stage_objective
from pdeloom.training.plan import UserOverrides
from pdeloom.training.resolving import resolve_config
from pdeloom.training.sources import DataEntry
from tests.models.every_model import TINY, with_its_correction
from tests.support import (
    describe,
    driven,
    make_plan,
    predictions,
    train_on_two_workers,
    wave_dataset,
)


def test_the_list_holds_every_architecture():
    assert {settings["type"] for settings in TINY.values()} > set(ARCHITECTURES)


@pytest.mark.parametrize("name", TINY)
def test_shapes_gradients_learning_and_saving_on_square_odd_and_oblong_grids(name):
    settings = dict(TINY[name])
    findings = pdeloom.check_model(settings.pop("type"), **settings)
    assert [finding for finding in findings if finding.outcome == "failed"] == []
    assert sum(finding.outcome == "passed" for finding in findings) == 30


@pytest.mark.parametrize("name", ["hre", "latroll"])
def test_a_grid_that_nothing_coarsens_is_refused(name):
    settings = built_in(name)(**TINY[name])
    with pytest.raises(pdeloom.UsageError, match=r"'prime' on \[7, 5\].*esample"):
        settings.resolved([describe("prime", (7, 5))])


def stages(name):
    """With noise and pushforward, which must not depend on the workers either."""
    first = {"objective": "decoding"} if name in ("hre", "sr") else {}
    last = {"pushforward": 2, "freeze": "encoder" if name in ("hre", "latroll") else []}
    if name == "sr":
        last = {"objective": "super_resolution", "train": "decoder"}
    return [{"rollout": 2, "noise": 0.1, **first}, {**first, **last}]


@pytest.mark.parametrize("name", TINY)
def test_every_parameter_moves_the_loss_in_float32_and_bfloat16(name, tmp_path):
    source = describe("a", (8, 12), "uv")
    dataset = wave_dataset(tmp_path / "data", [source])
    plan = make_plan(tmp_path, dataset, model=TINY[name], stages=stages(name))
    torch.manual_seed(0)
    emulator = with_its_correction(dummy_emulator(plan.config, [source]))
    stage = plan.config.stages[0]
    batch = random_batch(emulator, source, stage, 2)
    exact, rough = (stage_objective(emulator, stage, low)(batch) for low in (False, True))
    assert rough.item() == pytest.approx(exact.item(), rel=0.03)
    for loss in (exact, rough):
        named = dict(emulator.named_parameters())
        gradients = zip(named, torch.autograd.grad(loss, list(named.values())), strict=True)
        assert [key for key, gradient in gradients if not 0 < gradient.norm() < torch.inf] == []


SHARDED = list(TINY)


@pytest.fixture(scope="module")
def sharded_runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("every-model")
    sources = [describe("a", (8, 8)), driven(describe("b", (8, 12), "uv"))]
    dataset = wave_dataset(folder / "data", sources)

    def plan(name, stage):
        settings = {"model": TINY[name], "steps": 4, "stages": stages(name), "horizon": 2}
        settings |= {"zero_stage": stage or 0, "zero_persistence_threshold": 0}
        # Adam's first steps would magnify the rounding in gradients that are nearly zero.
        settings |= {"optimizer": {"lr": 1e-3}, "augment": "shifts", "validation_trajectories": 2}
        settings["free_steps"] = 0
        return make_plan(folder / f"{name}-{stage}", dataset, **settings)

    plans = {(name, stage): plan(name, stage) for name in SHARDED for stage in (None, *range(4))}
    train_on_two_workers(folder / "two", [p for key, p in plans.items() if key[1] is not None])
    return dataset, plans


@pytest.mark.integration
@pytest.mark.parametrize("name", SHARDED)
def test_two_workers_match_one_under_every_zero_stage(sharded_runs, name):
    dataset, plans = sharded_runs
    untrained = predictions(plans[name, None], dataset)
    train_here(plans[name, None])
    expected = predictions(plans[name, None], dataset)
    learned = np.abs(expected - untrained).max()
    for stage in range(4):
        assert not json.loads((Path(plans[name, stage].folder) / "events.json").read_text())[
            "error"
        ]
        assert np.abs(predictions(plans[name, stage], dataset) - expected).max() < 0.02 * learned


def resolved(preset, tmp_path, *overrides):
    config = read_config(preset, UserOverrides(overrides=overrides))
    outlines = DataEntry.of(config.data[0], Location.of(tmp_path)).outlines
    sources = [o.description for o in outlines if config.weight(o.description.name)]
    return resolve_config(config, outlines), sources


@pytest.mark.parametrize(
    ("preset", "published"),
    [
        ("fno-paper", 900_000),
        ("transolver-paper", 1_600_000),
        ("fno-kf-paper", 18_974_000),
        ("dilresnet-paper", 583_680),
        ("factformer-paper", 3_464_834),
        ("dino-paper", 769_420),
        ("sinenet-paper", 35_500_000),
        # Without the classifier of datasets, which predicts nothing.
        ("dpot-paper", 30_000_000 - 2 * 1024**2),
    ],
)
def test_paper_presets_have_the_published_sizes(preset, published, tmp_path):
    emulator = dummy_emulator(*resolved(preset, tmp_path))
    assert sum(p.numel() for p in emulator.parameters()) == pytest.approx(published, rel=0.05)


BASELINES = [
    name
    for name, preset in presets("config").items()
    if preset.path.parent.name == "baselines" and not name.startswith("munet")
]


@pytest.mark.parametrize("preset", [name for name in BASELINES if name.endswith("-quick")])
@pytest.mark.parametrize("shape", [(16,), (12, 8)])
def test_quick_presets_train_on_short_data_of_either_dimension(preset, shape, tmp_path):
    dataset = wave_dataset(tmp_path / "data", [describe("a", shape, "uv")], 4, (4, 2, 1))
    config = read_config(preset, UserOverrides()).model_dump(mode="json") | {
        "steps": 12,
        "batch_size": 2,
    }
    plan = make_plan(tmp_path, dataset, **config)
    assert np.isfinite(list(train_here(plan).curve("validation/rel_l2").values())).all()
    assert np.isfinite(predictions(plan, dataset)).all()


@pytest.mark.slow
@pytest.mark.parametrize("preset", [name for name in BASELINES if name.endswith("-paper")])
def test_paper_presets_take_a_step_of_each_kind_at_full_size(preset, tmp_path):
    config, sources = resolved(preset, tmp_path)
    emulator = dummy_emulator(config, sources)
    for stage in {stage.objective: stage for stage in reversed(config.stages)}.values():
        loss = stage_objective(emulator, stage, False)(random_batch(emulator, *sources, stage, 1))
        loss.backward()
        assert all(p.grad.isfinite().all() for p in emulator.parameters() if p.requires_grad)
