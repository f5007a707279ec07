import signal
from threading import Event

import pytest

from pdeloom.base.errors import RunError
from pdeloom.base.outage import outage
from pdeloom.launch.monitor import Monitor
from pdeloom.training.config import TrainConfig


@pytest.mark.parametrize(("presses", "expected"), [(1, RunError), (2, KeyboardInterrupt)])
def test_a_failed_write_does_not_hide_a_second_ctrl_c(monkeypatch, presses, expected):
    def train():
        try:
            for _ in range(presses):
                signal.raise_signal(signal.SIGINT)
        finally:
            raise RunError("Could not write a checkpoint")

    monkeypatch.setattr(outage, "abandoned", Event())
    monitor = Monitor(None, TrainConfig.parse({"data": "given", "steps": 5}, "test"), None)
    with pytest.raises(expected), monitor.watching():
        train()
