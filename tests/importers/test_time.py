import re
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import pdeloom
from tests.files import STX, TIMES, TX, X, advected, netcdf


def timed(path, times, unit=None, count=6, seed=0):
    time = ("time", times, {"units": f"{unit} since 2020-03-01"} if unit else {})
    values = advected(count, np.arange(len(times)) / 10, seed=seed)
    return netcdf(path, {"u": (STX, values)}, time=time)


def one_run(path, steps, **more):
    times = np.asarray(steps) / 10
    return netcdf(path, {"u": (TX, advected(1, times, **more)[0])}, time=times)


def run_of(steps):
    return np.float32(advected(1, np.asarray(steps) / 10))[0]


def test_time_steps_are_compared_in_their_units(cli, load, refusal, tmp_path):
    steps = np.arange(12.0)
    hourly, daily = (timed(tmp_path / f"{u}.nc", steps, u) for u in ("hours", "days"))
    assert re.search("dt 1 day, but .* 1 hour", refusal(hourly, daily))
    both = (
        timed(tmp_path / "a.nc", 6 * steps, "hours"),
        timed(tmp_path / "b.nc", steps / 4, "days", seed=1),
    )
    got = load(*both)
    assert (got.description.dt, got.description.clock.unit, len(got.values)) == (6, "hours", 12)
    assert "dt 6 hours" in cli.run("inspect", got.result["uri"], "--no-audit").stdout


@pytest.mark.parametrize(("first", "count"), [(15000, 20), (15001.3, 12)])
def test_the_rounding_of_float32_times_is_allowed_for(load, tmp_path, first, count):
    got = load(timed(tmp_path / "a.nc", np.float32(first + np.arange(count) / 24)))
    assert (got.description.dt, got.kinds) == (1 / 24, set())


def test_a_gap_is_found_among_coarsely_rounded_times(load, tmp_path):
    got = load(timed(tmp_path / "a.nc", np.float32(1.6e9 + 300 * np.r_[0:10, 11:21])))
    assert (got.description.dt, got.values.shape[:2]) == (300, (12, 10))
    for split in ("validation", "test"):
        early, late = got.members(split)
        assert late == early + 6


@pytest.mark.parametrize("steps", [np.r_[0:31, 30:60], np.r_[0:31, 22:60]])
def test_the_later_copy_of_a_repeated_frame_wins(load, tmp_path, steps):
    values = advected(1, steps / 10)[0]
    values[steps[31] : 31] += 1
    got = load(netcdf(tmp_path / "a.nc", {"u": (TX, values)}, time=steps / 10))
    assert_array_equal(got.values[0, :, 0], run_of(range(60)))


def test_a_gap_breaks_a_trajectory_and_each_piece_knows_its_start(load, tmp_path):
    got = load(one_run(tmp_path / "a.nc", np.r_[0:30, 36:66]))
    assert_array_equal(got.values[:, :, 0], [run_of(range(30)), run_of(range(36, 66))])
    assert got.source.start_times == (0, 3.6)


def test_uneven_steps_are_refused_with_a_way_out_that_works(load, refusal, tmp_path):
    times = np.r_[np.arange(10) * 0.01, 0.09 + np.arange(1, 11) * 0.2]
    np.savez(path := tmp_path / "a.npz", u=advected(6, times), t=times, x=X)
    got = load(path, *re.search(r"--frames \d+:\d+", refusal(path))[0].split())
    assert got.description.dt == 0.2
    assert_array_equal(got.values[:, :, 0], np.float32(advected(6, times[9:])))


def test_a_step_for_each_trajectory_is_refused_with_a_way_out_that_works(load, refusal, tmp_path):
    np.savez(tmp_path / "a.npz", u=advected(6), t=np.arange(1, 7)[:, None] * TIMES, x=X)
    assert "times differ between trajectories" in refusal(tmp_path / "a.npz")
    np.savez(tmp_path / "b.npz", u=advected(6), dt=np.arange(1, 7) / 10, x=X)
    got = load(tmp_path / "b.npz", "--axes", "sample,time,x", "--inputs", "dt")
    assert got.dataset.inputs()[2] == {"dt": 0.3}


@pytest.mark.parametrize("flags", [(), ("--dt", 0.1)])
def test_times_that_descend_are_turned(load, tmp_path, flags):
    np.savez(tmp_path / "a.npz", u=advected(6)[:, ::-1], t=TIMES[::-1], x=X)
    got = load(tmp_path / "a.npz", *flags)
    assert_array_equal(got.values[:, :, 0], np.float32(advected(6)))
    assert (got.description.dt, got.description.start_time) == (0.1, 0)


def test_consecutive_files_are_one_run_and_an_ensembles_are_not(load, tmp_path):
    for part in range(4):
        steps = range(10 * part, 10 * part + 11)
        one_run(tmp_path / f"run/{'dcba'[part]}.nc", steps)
        one_run(tmp_path / f"ensemble/{part}.nc", steps, seed=part)
        for name, seed in (("a", 0), ("b", 1)):
            one_run(tmp_path / f"two/{name}_{part}.nc", steps[:-1], seed=seed)
    assert_array_equal(load(tmp_path / "run").values[:, :, 0], [run_of(range(41))])
    assert_array_equal(
        load(tmp_path / "run", "--frames", "1::3").values[0, :, 0], run_of(range(1, 41, 3))
    )
    assert load(tmp_path / "ensemble").values.shape[:2] == (4, 11)
    two = load(tmp_path / "two").values
    assert two.shape[:2] == (2, 40)
    assert_array_equal(two[0, :, 0], run_of(range(40)))


@pytest.mark.parametrize("scalar", [False, True])
def test_a_file_for_each_step(load, refusal, tmp_path, scalar):
    whole = xr.Dataset({"u": (TX, advected()[0])}, {"time": TIMES, "x": X})
    (tmp_path / "steps").mkdir()
    for step in range(12):
        one = whole.isel(time=step if scalar else [step]).assign_attrs(cycle=step)
        one.to_netcdf(tmp_path / f"steps/u_{step}.nc")
    got = load(tmp_path / "steps")
    assert_array_equal(got.values[0, :, 0], run_of(range(12)))
    assert (got.description.dt, got.description.inputs) == (0.1, ())
    message = refusal(tmp_path / "steps/u_3.nc")
    assert "single time 0.3" in message
    assert "steady" not in message


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
@pytest.mark.parametrize("frequency", ["MS", "ME", "QS"])
def test_calendar_months_are_even_and_come_back_as_dates(load, tmp_path, calendar, frequency):
    from pdeloom.importers.times.dates import format_time

    dates = xr.date_range(
        "2019-10-01", periods=14, freq=frequency, calendar=calendar, use_cftime=True
    )
    source = load(netcdf(tmp_path / "a.nc", {"u": (STX, advected(6))}, time=dates[:12])).description
    assert (source.dt, source.clock.unit) == (3 if frequency == "QS" else 1, "months")
    formatted = [format_time(source.start_time + n * source.dt, source.clock) for n in range(14)]
    assert formatted == list(dates.strftime("%Y-%m-%d"))


def test_time_from_an_auxiliary_coordinate_or_from_bounds(load, tmp_path):
    values, hours = {"u": (("run", "n", "x"), advected(6))}, {"units": "hours since 2001-01-01"}
    xr.Dataset(values, {"valid": ("n", 30 * TIMES, hours), "x": X}).to_netcdf(tmp_path / "a.nc")
    assert load(tmp_path / "a.nc").description.dt == 3
    bounds = (("time", "nv"), np.c_[2 * TIMES, 2 * TIMES + 0.2])
    xr.Dataset({"u": (STX, advected(6)), "time_bnds": bounds}).to_netcdf(tmp_path / "b.nc")
    source = load(tmp_path / "b.nc").description
    assert (source.dt, source.start_time) == (0.2, 0.1)


def test_dedalus_needs_no_flags(load, tmp_path):
    z = (1 - np.cos(np.pi * (np.arange(6) + 0.5) / 6)) / 2
    times = np.arange(14) / 4
    truth = np.float32(advected(3, times)[..., None] * np.sin(np.pi * z)).swapaxes(0, 1)
    for part in (0, 1):
        cut = slice(7 * part, 7 * part + 7)
        with h5py.File(tmp_path / f"snapshots_s{part + 1}.h5", "w") as file:
            scales = {"wall_time": 7 * times[cut], "sim_time": times[cut], "x": 4 * X, "z": z}
            for name, values in scales.items():
                file.create_dataset(f"scales/{name}_hash", data=values).make_scale(name)
            for name, values in {"b": truth[cut, 0], "velocity": truth[cut, 1:]}.items():
                task = file.create_dataset(f"tasks/{name}", data=values)
                for axis, label, scale in zip(
                    (0, 0, values.ndim - 2, values.ndim - 1), "ttxz", scales, strict=True
                ):
                    task.dims[axis].label = label
                    task.dims[axis].attach_scale(file[f"scales/{scale}_hash"])
    got = load(*sorted(tmp_path.glob("*.h5")))
    assert_array_equal(got.values[0], truth)
    assert (got.description.dt, got.grid.domain[0]) == (0.25, (0, 4))
    assert_allclose(got.positions(1), z)
    assert got.description.components("velocity") == [1, 2]


def flow():
    values = np.random.default_rng(0).normal(size=(2, 8, 4, 6)).astype("f4")
    dims, coordinates = ("time", "x", "y"), {"time": 6.0 * np.arange(8), "x": X[:4], "y": X[:6]}
    return xr.Dataset({"u": (dims, values[0]), "v": (dims, values[1])}, coordinates)


def test_components_in_files_or_on_an_axis_are_one_vector(load, tmp_path):
    (tmp_path / "flow").mkdir()
    for name, cut in [(n, c) for n in "vu" for c in (0, 4)]:
        part = flow()[[name]].isel(time=slice(cut, cut + 4))
        part.to_netcdf(tmp_path / f"flow/{'b' if name == 'u' else 'a'}{cut}.nc")
    joined = flow().to_dataarray("component", "U").assign_coords(component=["x", "y"])
    joined.transpose("time", "y", "x", "component").to_netcdf(tmp_path / "axis.nc")
    for path, vector in (("flow", "velocity"), ("axis.nc", "U")):
        got = load(tmp_path / path)
        assert_array_equal(got.values[0], np.stack([flow().u, flow().v], 1))
        assert got.description.components(vector) == [0, 1]


def test_a_leading_axis_is_refused_with_a_way_out_that_works(load, refusal, tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file["tensor"], file["x-coordinate"] = advected(5)[None], X
    message = refusal(path)
    assert "(1, 5, 12, 16)" in message
    got = load(path, *re.search(r"--key \S+ --axes [a-z,]+", message)[0].split())
    assert_array_equal(got.values[:, :, 0], np.float32(advected(5)))


@settings(max_examples=12)
@given(
    st.permutations(["time", "x", "y"]),
    st.sets(st.sampled_from(["time", "x", "y"])),
    st.lists(
        st.tuples(st.booleans(), st.booleans(), st.sampled_from([1, 24, 1 / 60])),
        min_size=1,
        max_size=3,
    ),
)
def test_however_a_run_is_saved_it_gives_the_same_numbers(order, turned, files):
    """Each file has its own order of fields, letter case and unit of time."""
    original = flow().rename(u="a", v="b")
    with tempfile.TemporaryDirectory() as folder:
        frames = np.array_split(np.arange(8), len(files))
        for number, (swapped, upper, hours) in enumerate(files):
            unit = {1: "hours", 24: "days", 1 / 60: "minutes"}[hours]
            part = original.isel(time=frames[number])[["b", "a"] if swapped else ["a", "b"]]
            time = (
                "time",
                (part.time.values + 24 * number) / hours,
                {"units": f"{unit} since 2020-01-{9 - number}"},
            )
            part = part.assign_coords(time=time).rename({"a": "A", "b": "B"} if upper else {})
            part = part.isel({axis: slice(None, None, -1) for axis in turned}).transpose(*order)
            part.to_netcdf(Path(folder) / f"{number}.nc")
        dataset = pdeloom.import_data(folder, Path(folder) / "out")
        source = next(iter(dataset.sources.values())).description
        (values,) = dataset.trajectories()
    assert source.dt * files[0][2] == pytest.approx(6)
    for name, frames in zip(source.field_names, values.swapaxes(0, 1), strict=True):
        assert_array_equal(frames, original[name.lower()])
