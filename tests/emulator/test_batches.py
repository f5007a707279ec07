"""A prediction does not depend on the rest of its batch."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import pdeloom
from pdeloom.emulator.binding import unnamed, zero_shot_source
from pdeloom.emulator.emulator import Emulator
from tests.emulator.test_zero_shot import drifting
from tests.evaluation.models import following
from tests.models.every_model import TINY, with_its_correction
from tests.models.test_every_model import stages
from tests.support import describe, driven, given_inputs, last_checkpoint, make_plan, wave_dataset

SOURCE = driven(describe("a", (8, 8)))
SOURCE = SOURCE.replace(fields=[SOURCE.fields[0].replace(bounds=(-1.5, None), inferred=["bounds"])])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return wave_dataset(tmp_path_factory.mktemp("batches") / "data", [SOURCE])


@pytest.fixture(scope="module", params=TINY)
def model(request, data, tmp_path_factory):
    name = request.param
    plan = make_plan(tmp_path_factory.mktemp(name), data, model=TINY[name], stages=stages(name))
    last = last_checkpoint(plan)
    return with_its_correction(Emulator.with_weights(last.model_config, last.weights))


@settings(max_examples=3)
@given(seed=st.integers(0, 999))
def test_every_model_predicts_a_sample_in_a_batch_as_it_does_alone(model, data, seed):
    """The samples differ in size, level, mask and inputs, and in whether a bound applies."""
    random, runs = np.random.default_rng(seed), data.trajectories(split="train")
    starts = np.stack([runs[n][: model.history] for n in random.choice(len(runs), 3)])
    size, level = random.uniform(0.1, 2, (2, 3, 1, 1, 1, 1)).astype("f4")
    starts, inputs = size * starts + level - 1, given_inputs(SOURCE, 3, model.history + 2)
    together = model.rollout(starts, 2, inputs=inputs)
    for number, start in enumerate(starts):
        alone = model.rollout(start, 2, inputs={k: v[number] for k, v in inputs.items()})
        np.testing.assert_allclose(together[number], alone, atol=2e-4)


@pytest.fixture(scope="module")
def base():
    return pdeloom.load("builtin:base")


def pulse(frames):
    """It leaves on the right, and both ends are quiet in its first four frames."""
    x, centre = (np.arange(64) + 0.5) / 64, 0.74 + np.arange(frames)[:, None, None] * 1.5 / 64
    return np.exp(-(((x - centre) / 0.05) ** 2))


@settings(max_examples=8)
@given(size=st.sampled_from([1e-6, 1, 1e6]), level=st.sampled_from([0, 1e3]), other=st.booleans())
def test_the_pretrained_model_takes_each_samples_own_boundary_and_units(base, size, level, other):
    wave = drifting(64, 12)
    beside = size * (level + (pulse(4) if other else wave[:4, :, ::-1]))
    together = base.rollout(np.stack([wave[:4], beside]), 8, source="line")
    np.testing.assert_allclose(together[0], base.rollout(wave[:4], 8), atol=1e-3)
    np.testing.assert_allclose(together[1] / size, base.rollout(beside, 8) / size, atol=1e-3)


def test_a_pulse_that_leaves_does_not_come_back_unless_the_boundary_is_stated(base):
    with pytest.warns(pdeloom.TrustWarning, match="two separate ends"):
        assert np.abs(base.rollout(pulse(4), 12)[..., :16]).max() < 0.05
    assert base.rollout(pulse(4), 12, boundary="periodic")[..., :16].max() > 0.8
    with pytest.warns(pdeloom.TrustWarning, match="as periodic, since the history crosses it"):
        base.rollout(drifting(64, 4), 1)


@pytest.mark.parametrize("kind", ["noise", "mirror"])
def test_neither_noise_nor_symmetric_walls_are_evidence_of_crossing(base, kind):
    x, t = (np.arange(64) + 0.5) / 64, np.arange(4)[:, None, None]
    noisy = pulse(4) + 0.02 * np.random.default_rng(0).normal(size=(4, 1, 64))
    with pytest.warns(pdeloom.TrustWarning, match="two separate ends"):
        base.rollout(noisy if kind == "noise" else np.cos(2 * np.pi * x) * np.cos(0.3 * t), 1)


def test_the_pretrained_model_allows_each_sample_the_growth_of_its_own_history(base):
    stepper = base.bound_to(zero_shot_source(unnamed((8,), [False]))).stepper()
    history = torch.tensor([[0.0, 1, 2, 3], [0, 3, 0, 3]])[..., None, None].expand(-1, -1, 1, 8)
    found = stepper.blow_up_check(history).blown_up(torch.full((2, 1, 8), 103.0), 100)
    assert found.tolist() == [[False], [True]]


def test_a_blow_up_carries_the_other_rollouts_of_its_batch():
    starts = np.float32([1e-3, 1, 1e-2])[:, None, None, None] * np.ones((2, 1, 8), np.float32)
    with pytest.raises(pdeloom.BlowUpError, match="Rollout 1 of the batch") as raised:
        following(lambda u: 2 * u, [describe("a", (8,))]).rollout(starts, 8)
    expected = starts[:, -1:] * 2.0 ** np.arange(1, 9)[:, None, None]
    expected[1, 5:] = np.nan
    assert (raised.value.blown_up, raised.value.last_sound_step) == ([1], 5)
    np.testing.assert_allclose(raised.value.rollouts, expected)
