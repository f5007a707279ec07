"""The benchmarks that compare training, run for a moment."""

import json
import subprocess
import sys

import pytest

from benchmarks.common.search import time_until
from tests.support import REPOSITORY, describe, wave_dataset


def test_the_time_until_an_error_follows_a_power_law_between_points():
    curve = [(seconds, seconds**-0.5) for seconds in (1, 10, 100)]
    assert time_until(curve, 0.2) == pytest.approx(25)
    assert time_until(curve, 0.05) is None


def test_time_to_accuracy_gives_both_models_the_same_time(tmp_path):
    wave_dataset(tmp_path / "data", [describe("ns_vorticity", (16, 16))])
    script = [sys.executable, REPOSITORY / "benchmarks/time_to_accuracy.py"]
    flags = ["--json", "--seconds", "1.5", "--data", "data"]
    done = subprocess.run([*script, *flags], cwd=tmp_path, capture_output=True, check=True)
    found = json.loads(done.stdout)
    for model in (found["ours"], found["fno"]):
        assert model["seconds"] >= 1.5
        assert model["rel_l2"] < found["persistence_rel_l2"]
