"""Jitter is even time; other uneven steps are resampled, or given to the model."""

import re

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from pdeloom.importers.times.resampling import Stencil
from pdeloom.importers.times.timeline import timeline
from tests.files import STX, TX, X, advected, netcdf
from tests.importers.layouts import write_hdf5

RESAMPLE, AS_INPUT = r"--resample [\d.]+", "--inputs dt"
ADAPTIVE = np.cumsum(0.02 * 1.06 ** np.arange(40))


def run(path, times, seed=0):
    return netcdf(path, {"u": (TX, advected(1, times, seed=seed)[0])}, time=times)


@given(st.integers(0, 999), st.sampled_from([0.25, 1 / 3, 0.02, 600]), st.integers(40, 200))
def test_the_jitter_of_a_solvers_step_is_even_time(seed, dt, frames):
    times = dt * (np.arange(frames) + np.random.default_rng(seed).uniform(0, 0.2, frames))
    found = timeline(times, 0, dt_is_given=False)
    assert (found.dt, [len(piece) for piece in found.pieces], found.uneven) == (dt, [frames], None)


def test_jittered_runs_agree_and_a_gap_still_breaks_one(load, tmp_path):
    random = np.random.default_rng(0)
    for seed, steps in enumerate((np.arange(50), np.r_[0:20, 25:50])):
        run(tmp_path / f"runs/{seed}.nc", steps / 4 + random.uniform(0, 0.04, len(steps)), seed)
    got = load(tmp_path / "runs")
    assert [len(one) for one in got.dataset.trajectories()] == [50, 20, 25]
    assert (got.description.dt, got.kinds) == (0.25, set())
    times = np.arange(30) / 4 + random.uniform(0, 0.04, (5, 30))
    np.savez(tmp_path / "each.npz", u=advected(5, times[0]), t=times, x=X)
    assert load(tmp_path / "each.npz").description.dt == 0.25


def test_times_that_were_printed_with_six_digits(load, tmp_path):
    got = load(run(tmp_path / "a.nc", [float(f"{1000 + n / 3:.6g}") for n in range(30)]))
    assert (got.description.dt, got.values.shape[:2], got.kinds) == (1 / 3, (1, 30), set())


def test_an_adaptive_solvers_frames_are_resampled_and_the_error_is_reported(advised, tmp_path):
    got = advised(RESAMPLE, run(tmp_path / "a.nc", ADAPTIVE))
    source, frames = got.description, got.values[0, :, 0]
    truth = advected(1, source.start_time + source.dt * np.arange(len(frames)))[0]
    assert len(frames) == pytest.approx(40, abs=2)
    reported = float(re.search(r"error of ([\d.e-]+)%", got.notes)[1]) / 100
    assert reported / 20 < (frames - truth).std() / truth.std() < reported < 0.01


def test_steps_that_scatter_widely_do_not_break_a_run_into_fragments(advised, tmp_path):
    times = np.cumsum(np.tile([0.1] * 7 + [0.04], 8))
    assert len(advised(RESAMPLE, run(tmp_path / "a.nc", times)).values) == 1


def test_resampling_keeps_masks_bounds_gaps_and_inputs(load, tmp_path):
    times = np.r_[ADAPTIVE, 20 + ADAPTIVE]
    front = np.where(X < 0.1, -999, 1.0 * (times[:, None] % 20 / 3 > X))
    path = netcdf(tmp_path / "a.nc", {"c": (TX, front), "q": ("time", times**2)}, time=times)
    got = load(path, "--resample", 0.1, "--mask-value", -999)
    assert got.source.start_times == pytest.approx((0.02, 20.02))
    assert np.isnan(got.values[..., :2]).all()
    assert (got.values[..., 2:].min(), got.values[..., 2:].max()) == (0, 1)
    assert_allclose(got.dataset.inputs()[0]["q"], (0.02 + np.arange(31) / 10) ** 2, atol=1e-5)


@given(st.lists(st.floats(0.7, 1), min_size=4, max_size=12), st.floats(0, 1))
def test_a_cubic_is_interpolated_exactly(steps, share):
    times = np.cumsum(steps)
    wanted = np.array([times[0] + share * np.ptp(times), times[2]])
    values = (times**3)[None, :, None]
    found = Stencil.cubic(times, wanted).apply(lambda a, b: values[:, a:b], 0, 2, 0)
    assert_allclose(found.ravel(), wanted**3, rtol=1e-4)
    assert found[0, 1, 0] == values[0, 2, 0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--resample 1e-6", "limit is 100"),
        ("--resample 9", "shorter"),
        ("--resample 1 --dt 1", "--dt"),
    ],
)
def test_a_step_that_cannot_be_resampled_to_is_refused(refusal, tmp_path, flags, message):
    assert message in refusal(run(tmp_path / "a.nc", ADAPTIVE), *flags.split())


def well(path, times, seed):
    """The Well's layout, with times for each trajectory or for all."""
    times = np.float32(times)
    u = np.stack([advected(1, row, seed=seed + n)[0] for n, row in enumerate(np.atleast_2d(times))])
    arrays = {"dimensions/time": times, "dimensions/x": X, "t0_fields/u": np.float32(u)}
    write_hdf5(path, arrays)
    with h5py.File(path, "a") as file:
        file["dimensions"].attrs["spatial_dims"] = ["x"]
        file["dimensions/time"].attrs["sample_varying"] = times.ndim > 1
        file["t0_fields"].attrs["field_names"] = ["u"]


@pytest.mark.parametrize("per_file", [False, True])
def test_the_wells_datasets_whose_step_varies_have_two_ways_in(advised, tmp_path, per_file):
    steps = [0.1, 0.06, 0.08, 0.05]
    times = np.outer(steps, np.arange(21))
    for number, own in enumerate(times if per_file else [times]):
        well(tmp_path / f"well/{number}.hdf5", own, number)
    got = advised(RESAMPLE, tmp_path / "well")
    assert [len(one) for one in got.dataset.trajectories()] == [21, 13, 17, 11]
    for seed, one in enumerate(got.dataset.trajectories()):
        assert_allclose(one[:, 0], advected(1, np.arange(len(one)) / 10, seed=seed)[0], atol=1e-3)
    got = advised(AS_INPUT, tmp_path / "well")
    assert [inputs["dt"] for inputs in got.dataset.inputs()] == steps
    assert got.values.shape[:2] == (4, 21)


def test_uneven_steps_as_a_control(advised, tmp_path):
    got = advised(AS_INPUT, run(tmp_path / "a.nc", ADAPTIVE))
    assert_allclose(got.dataset.inputs()[0]["dt"][1:], np.diff(ADAPTIVE), rtol=1e-6)


@pytest.mark.parametrize("shape", [(12, 16), (12, 16, 1), (12, 16, 5), (1, 12, 16, 5)])
def test_pdebench_without_a_sample_axis(load, tmp_path, shape):
    values = np.random.default_rng(0).normal(size=shape).astype("f4")
    lines = {"t-coordinate": np.arange(13) / 100, "x-coordinate": X}
    lines |= {"y-coordinate": X[: shape[-1]]} if len(shape) > 2 else {}
    got = load(write_hdf5(tmp_path / "Sod.hdf5", lines | {"density": values, "Vx": 2 * values}))
    assert (got.result["format"], got.description.dt) == ("PDEBench", 0.01)
    assert_array_equal(got.values[0, :, 1], 2 * values.squeeze())


@pytest.mark.parametrize("twice", [0, 10, 18])
def test_a_frame_that_was_saved_twice_is_named(load, tmp_path, twice):
    times = np.arange(20) / 10
    u = advected(6, times)[:, np.r_[0 : twice + 1, twice:19]]
    (finding,) = load(netcdf(tmp_path / "a.nc", {"u": (STX, u)}, time=times)).result["findings"]
    assert finding["kind"] == "repeated_frame"
    assert f"frames {twice} and {twice + 1} of trajectory 0" in finding["message"]


def test_a_run_that_settles_repeats_no_frame(load, tmp_path):
    times = np.arange(60.0)
    u = np.float32(advected(6, [0]) + advected(6, [0], seed=1) * np.exp(-times)[:, None])
    assert not load(netcdf(tmp_path / "a.nc", {"u": (STX, u)}, time=times)).kinds
