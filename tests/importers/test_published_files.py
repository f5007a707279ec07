"""Files from the field's repositories, against check values computed from them independently."""

import math

import numpy as np
import pytest


def rms(values):
    return np.sqrt(np.mean(np.square(values, dtype=float)))


def test_neuraloperator_burgers(load, real_data):
    files = (real_data / "burgers_train_16.pt", "--test", real_data / "burgers_test_16.pt")
    got = load(*files, "--key", "y", "--axes", "sample,time,x", "--dt", "0.06")
    assert load(*files, "--dt", "0.06").result["digest"] == got.result["digest"]
    train, test = got.values[:800, :, 0], np.stack(got.dataset.trajectories(split="test"))[:, :, 0]
    for y, checks in (
        (train, (0.121571, -0.135035, 0.813369)),
        (test, (0.11945, -0.184088, 0.712551)),
    ):
        assert (rms(y[:, -1]), y[3, 5, 7], y.max()) == pytest.approx(checks, rel=1e-5)
    assert np.mean([rms(y[1:] - y[0]) / rms(y[1:]) for y in test]) == pytest.approx(
        0.4526, abs=1e-4
    )
    assert not got.kinds


def test_darcy_has_no_time_axis(refusal, real_data):
    assert "no time axis" in refusal(real_data / "darcy_test_16.pt")


@pytest.mark.parametrize(
    ("name", "shape", "dt", "checks"),
    [
        ("pinns_burgers_shock", (100, 256), 0.01, (0.370357, 0.717839, 0.876922)),
        ("pinns_NLS", (201, 256), math.pi / 400, (0.624839, 2.00225, 0.837199 + 0.518228j)),
        ("deephpms_KS_chaotic", (251, 511), 0.4, (0.969379, 2.44665, 0.943472)),
        ("deephpms_KdV_sine", (201, 512), 0.2, (0.623879, 1.62406, 0.36935)),
    ],
)
def test_one_trajectory_mat_files(load, real_data, name, shape, dt, checks):
    got = load(real_data / f"{name}.mat")
    fields = got.values[0]
    u = fields[:, 0] + 1j * fields[:, 1:].sum(1)
    assert (u.shape, got.description.dt) == (shape, pytest.approx(dt))
    # The check values count the repeated end point.
    last = np.abs(np.r_[u[-1], u[-1, :1]] if shape[1] == 511 else u[-1])
    assert (last.mean(), last.max(), u[50, 100]) == pytest.approx(checks, rel=1e-5)
    assert not got.kinds


def test_comsol_heat(load, real_data):
    got = load(real_data / "pinnacle_heat_longtime.dat")
    u = got.values[0, :, 0]
    assert (u.shape, got.description.dt) == ((501, 16, 12), 0.2)
    assert (got.positions(0)[5], got.positions(1)[6]) == pytest.approx((0.34375, 0.541667))
    assert (rms(u[-1]), u[-1].max(), u[5, 5, 6]) == pytest.approx(
        (1.49327, 1.77234, 1.69355), rel=1e-5
    )
