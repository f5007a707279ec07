import json

import numpy as np
import pytest
import torch

import pdeloom
from pdeloom.base.errors import UsageError
from pdeloom.base.storage import Location
from pdeloom.data.manifest import Statistics
from pdeloom.emulator.emulator import Emulator
from pdeloom.emulator.model_config import KnownSource
from pdeloom.emulator.saving import save_emulator
from tests.support import describe, last_checkpoint, make_plan, mixed_dataset

HISTORY = np.random.default_rng(0).normal(size=(2, 2, 5, 7))


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    folder = tmp_path_factory.mktemp("emulator")
    start = last_checkpoint(make_plan(folder / "run", mixed_dataset(folder / "data")))
    return Emulator.with_weights(start.model_config, start.weights)


@pytest.fixture
def saved(emulator, tmp_path):
    save_emulator(emulator, Location.of(tmp_path / "mö del [1]"))
    return tmp_path / "mö del [1]"


def test_a_saved_model_predicts_the_same_numbers(emulator, saved):
    frames = pdeloom.load(saved).rollout(HISTORY, 4, "two")
    assert frames.shape == (4, 2, 5, 7)
    np.testing.assert_array_equal(frames, emulator.rollout(HISTORY, 4, "two"))


def test_a_rollout_is_single_steps_fed_back(emulator):
    frames = torch.tensor(HISTORY).float()
    for _ in range(3):
        frames = torch.cat([frames, emulator.rollout(frames, 1, "two")])
    np.testing.assert_allclose(frames[2:], emulator.rollout(HISTORY, 3, "two"), atol=1e-5)


@pytest.mark.parametrize(
    ("history", "source", "message"),
    [
        (HISTORY, None, "Name one: one, two, line"),
        (HISTORY, "tow", "Did you mean 'two'"),
        (HISTORY[:1], "two", "1 frames, too few"),
        (HISTORY[:, :1], "two", "has 1 fields"),
        (HISTORY[0], "two", "has shape"),
        (HISTORY.swapaxes(2, 3), "two", "axes swapped"),
        (HISTORY * np.nan, "two", "NaN"),
    ],
)
def test_a_history_that_does_not_fit_is_refused(emulator, history, source, message):
    with pytest.raises(UsageError, match=message):
        emulator.rollout(history, 1, source)


def test_damaged_weights_are_refused(saved):
    content = bytearray((saved / "weights.safetensors").read_bytes())
    content[-1] ^= 1
    (saved / "weights.safetensors").write_bytes(content)
    with pytest.raises(UsageError, match="damaged"):
        pdeloom.load(saved)


def test_a_model_from_a_later_release_asks_for_an_upgrade(saved):
    header = json.loads((saved / "model.json").read_text())
    (saved / "model.json").write_text(json.dumps(header | {"version": 4}))
    with pytest.raises(UsageError, match="Upgrade pdeloom"):
        pdeloom.load(saved)


def test_components_share_a_scale_and_a_constant_field_has_a_usable_one():
    plain = describe("a", (4, 4), "uvpz")
    fields = [f.replace(vector="velocity") if f.name in "uv" else f for f in plain.fields]
    zeros = (0,) * 4
    statistics = Statistics(
        mean=(0, 0, 5, 0), std=(1, 7, 1e-9, 0), change=zeros, minimum=zeros, maximum=zeros
    )
    known = KnownSource.of(plain.replace(fields=fields), statistics)
    assert known.scales == (5, 5, 5, 1)
