"""`--resume auto` finds the run that the same command left unfinished, and no other."""

import shutil

import pytest

import pdeloom
from pdeloom.base.errors import RunError
from pdeloom.tracking.server import connect
from tests.support import TINY_LNO, describe, wave_dataset

MODEL = {"type": "lno"} | TINY_LNO
SETTINGS = {"engine": "plain", "model": MODEL, "batch_size": 4, "steps": 40, "free_steps": 0}


def fail(event):
    if event.step >= 2:
        raise ValueError("interrupted")


def train(data, **settings):
    return pdeloom.train("lnop-quick", data, register_model=False, **SETTINGS | settings)


def interrupted(data, **settings):
    with pytest.raises(RunError, match="interrupted") as raised:
        train(data, callbacks=[fail], **settings)
    return str(raised.value).partition("--resume ")[2].split()[0]


def test_it_takes_the_newest_run_of_the_same_settings_and_data(tmp_path, home):
    data, other = tmp_path / "data", tmp_path / "other"
    wave_dataset(data, [describe("line", (8,))])
    wave_dataset(other, [describe("line", (10,))])
    whole = train(data, resume="auto")
    older, newest, unsaved = (interrupted(data) for _ in range(3))
    shutil.rmtree(home / f"runs/{unsaved}/checkpoints")
    left = [older, unsaved, interrupted(data, seed=1), interrupted(other)]

    resumed = train(data.rename(tmp_path / "moved"), resume="auto", checkpoint_every=7)
    assert resumed.run_id == newest
    assert resumed.sources["line"]["rel_l2"] == whole.sources["line"]["rel_l2"]
    assert {connect().get_run(run_id).info.status for run_id in left} == {"FAILED"}


def test_it_needs_a_config(cli):
    assert "Name a config" in cli.refusal("train", "--resume", "auto")
