"""Files that release 0.1.0 wrote, with what it predicted from them. They are never made again."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import pdeloom
from pdeloom.base.storage import Location
from pdeloom.training.config import TrainConfig
from pdeloom.training.local import train_here
from pdeloom.training.plan import Plan
from tests.support import last_checkpoint, predictions

STORED = Path(__file__).parent / "version-1"


@pytest.mark.parametrize("name", ["lno", "hre"])
def test_a_model_predicts_and_a_run_ends_as_they_did(name, tmp_path):
    dataset, expected = pdeloom.open_dataset(STORED / "data"), np.load(STORED / "expected.npz")
    model = pdeloom.load(STORED / name / "checkpoints/step-000000002")
    frames = model.rollout(dataset.trajectories(split="test")[0][:2], 3)
    np.testing.assert_allclose(frames.ravel(), expected[f"{name}_stored"], atol=1e-5)

    config = TrainConfig.model_validate_json((STORED / name / "config.json").read_text())
    plan = Plan.of(config, [dataset], Location.of(shutil.copytree(STORED / name, tmp_path / name)))
    train_here(plan)
    np.testing.assert_allclose(predictions(plan, dataset), expected[f"{name}_finished"], atol=1e-4)
    assert last_checkpoint(plan).position.seconds is None
