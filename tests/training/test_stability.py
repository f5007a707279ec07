"""Choosing checkpoints that last, and saying when a run should go on."""

import shlex

import numpy as np
import pytest

from pdeloom.data.writer import write_arrays
from pdeloom.training.local import train_here
from tests.evaluation.models import affine
from tests.support import describe, last_checkpoint, make_plan, wave_dataset, waves


@pytest.mark.parametrize(("free_steps", "lasts"), [(0, False), (200, True)])
def test_a_checkpoint_that_blows_up_is_not_chosen_over_one_that_does_not(
    tmp_path, free_steps, lasts
):
    """The data grow by a tenth each frame, so the gain that fits them best runs away."""
    source = describe("a", (8,))
    runs = waves(source, 4, 1) * np.float32(1.1 ** np.arange(4))[:, None, None]
    dataset = write_arrays(tmp_path / "data", [(source, {"train": runs, "validation": runs})])
    settings = {"steps": 40, "validate_every": 2, "optimizer": {"lr": 0.02}, "relative_noise": 0}
    plan = make_plan(tmp_path, dataset, model=affine(gain=0.8), free_steps=free_steps, **settings)
    errors = train_here(plan).curve("validation/nrmse")
    last = last_checkpoint(plan)
    assert (last.best["line.weight"].item() ** 200 < 30) == lasts
    assert (errors[last.position.best_step] > 2 * min(errors.values())) == lasts


def test_the_command_that_goes_on_with_an_improving_run_lowers_its_error(cli, tmp_path):
    wave_dataset(tmp_path / "data", [describe("a", (16,))])
    words = ["engine=plain", "steps=40", "validate_every=15", "free_steps=0"]
    first = cli.json("train", "lnop-quick", *words, "--data", tmp_path / "data")
    (advice,) = (warning for warning in first["warnings"] if "still improving" in warning)
    second = cli.json(*shlex.split(advice.rpartition(": pdeloom ")[2]))
    assert second["sources"]["a"]["nrmse"] < 0.8 * first["sources"]["a"]["nrmse"]
