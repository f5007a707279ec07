"""The objective's options, on a model that multiplies by one number."""

import pytest
import torch
from torch import nn

import pdeloom
from pdeloom.data.stream import Batch
from pdeloom.training.config import Stage, TrainConfig
from pdeloom.training.dummy_data import dummy_emulator
from pdeloom.training.loop import stage_objective
from pdeloom.training.resolving import SourceSummary, resolve_config
from tests.support import describe

SOURCE = describe("a", (4096,))


class Doubler(pdeloom.WindowModel):
    def __init__(self, sources, history):
        super().__init__()
        self.scale = nn.Linear(1, 1, bias=False)
        nn.init.constant_(self.scale.weight, 2)

    def predict(self, frames, context):
        return self.scale(frames[:, -1, ..., None])[..., 0].float()


def config(**settings):
    usual = {"model": {"type": f"{__name__}:Doubler"}, "history": 1, "horizon": 1}
    return TrainConfig.parse(usual | {"data": "none", "steps": 1} | settings, "test")


def loss_and_gradient(start, targets, bfloat16=False, **stage):
    emulator = dummy_emulator(config(), [SOURCE])
    frames = torch.tensor([start, *targets]).float().view(1, -1, 1, 1).expand(2, -1, 1, 4096)
    objective = stage_objective(emulator, Stage(loss="mse", **stage), bfloat16)
    (loss := objective(Batch("a", frames[:, :1], frames[:, 1:], (1, 2)))).backward()
    return loss.item(), emulator.model.scale.weight.grad.item()


@pytest.mark.parametrize("bfloat16", [False, True])
def test_pushforward_differentiates_the_last_step_alone(bfloat16):
    # (w * 4 - 3)², with the 4 of two earlier steps held fixed.
    assert loss_and_gradient(1, [9, 9, 3], bfloat16, pushforward=2) == pytest.approx(
        (25, 2 * 5 * 4)
    )


def test_a_loss_on_the_last_step_differentiates_every_step():
    # (w³ - 3)²
    found = loss_and_gradient(1, [9, 9, 3], rollout=3, last_only=True)
    assert found == pytest.approx((25, 2 * 5 * 3 * 4))


def test_noise_of_the_given_spread_falls_on_the_history_alone():
    assert loss_and_gradient(0, [0], noise=0.1)[0] == pytest.approx((2 * 0.1) ** 2, rel=0.05)


def test_relative_noise_has_a_level_for_each_sample():
    emulator, clips = dummy_emulator(config(), [describe("a", (8,))]), 4000
    emulator.change.fill_(0.1)
    frames = torch.zeros(clips, 1, 1, 8)
    (stage,) = config(relative_noise=0.5, stages=[{"loss": "mse"}]).staged()
    loss = stage_objective(emulator, stage, False)(Batch("a", frames, frames, tuple(range(clips))))
    # The level is the square of a uniform number, whose fourth power has the mean 1/5.
    assert loss.item() == pytest.approx((2 * 0.5 * 0.1) ** 2 / 5, rel=0.1)


class Carrier(pdeloom.Model):
    """Its latents are the field, which it doubles."""

    def __init__(self, sources, history):
        super().__init__()
        self.scale = Doubler(sources, history).scale

    def encode(self, history, context):
        return history[:, -1].mT

    def step(self, state):
        return self.scale(state)

    def read(self, state):
        return 0 * state.mT

    def latents(self, state):
        return state


def test_consistency_is_the_distance_to_the_latents_of_the_last_true_frame():
    model = {"type": f"{__name__}:Carrier"}
    asked = config(
        model=model, relative_noise=0, consistency=3, stages=[{"loss": "mse", "rollout": 2}]
    )
    frames = torch.tensor([1.0, 0, 2]).view(1, 3, 1, 1) * torch.tensor([1.0, -1]).repeat(2048)
    objective = stage_objective(dummy_emulator(asked, [SOURCE]), *asked.staged(), False)
    loss = objective(Batch("a", frames[:, :1], frames[:, 1:], (1,)))
    # Two steps make ±4 where the truth has ±2, whose variance is 4. The fields miss by 0 and 2.
    assert loss.item() == pytest.approx(3 * 2**2 / 4 + 2**2 / 2)


@pytest.mark.parametrize(("frames", "expected"), [(9, (4, 4)), (6, (1, 4)), (3, (0, 2))])
def test_short_data_cost_the_pushforward_first(frames, expected):
    asked = config(stages=[{"pushforward": 4, "rollout": 4, "shorten": True}])
    (stage,) = resolve_config(asked, [SourceSummary(SOURCE, frames, frames)]).stages
    assert (stage.pushforward, stage.rollout) == expected
