"""A budget of seconds, on a clock that each step moves."""

import time

import pytest

from pdeloom.base.errors import StoppedError
from pdeloom.training.engines.plain import Engine
from pdeloom.training.events import Recorder
from pdeloom.training.local import train_here
from tests.support import describe, last_checkpoint, make_plan, wave_dataset


@pytest.fixture
def rates(monkeypatch):
    """Of each step. One takes 0.1 seconds, and 0.25 from the 30th on."""
    now, taken, step = [0.0], [], Engine.step

    def timed(self, batches, rate, *more):
        taken.append(rate)
        now[0] += 0.1 if len(taken) < 30 else 0.25
        return step(self, batches, rate, *more)

    monkeypatch.setattr(Engine, "step", timed)
    for name in ("perf_counter", "monotonic"):
        monkeypatch.setattr(time, name, lambda: now[0])
    return taken


@pytest.fixture
def plan(tmp_path):
    dataset = wave_dataset(tmp_path / "data", [describe("a", (8,))])
    schedule = {"warmup": 0.1, "end": 0.01}
    return make_plan(tmp_path, dataset, steps=None, seconds=10, schedule=schedule)


def test_the_run_and_its_schedule_end_with_the_clock(rates, plan):
    train_here(plan)
    at = last_checkpoint(plan).position
    assert at.seconds == pytest.approx(10, rel=0.03)
    assert at.step == pytest.approx(29 + 7.1 / 0.25, abs=1)
    assert rates.index(max(rates)) == pytest.approx(10, abs=1)
    assert rates[-1] < 0.1 * max(rates)


def test_a_resumed_run_keeps_the_time_spent(rates, plan):
    class Impatient(Recorder):
        def wants_stop(self):
            return len(rates) >= 35

    with pytest.raises(StoppedError):
        train_here(plan, recorder=Impatient())
    assert 4 < last_checkpoint(plan).position.seconds < 7
    train_here(plan)
    assert len(rates) == pytest.approx(29 + 7.1 / 0.25, abs=1)
    assert rates[20:] == sorted(rates[20:], reverse=True)
