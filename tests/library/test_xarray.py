"""`Dataset.to_xarray`, and rollouts of xarray objects."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import pdeloom
from pdeloom.emulator.time_coordinate import following_times
from pdeloom.fields.clock import Clock
from tests.domains.support import ON_MESHES, mesh_dataset
from tests.models.test_hybrid import model_of
from tests.support import describe, driven, make_plan, mixed_dataset, wave_dataset, waves


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return wave_dataset(tmp_path_factory.mktemp("xarray"), [driven(describe("a", (8, 6), "uv"))])


@pytest.fixture(scope="module")
def model(data, tmp_path_factory):
    return model_of(make_plan(tmp_path_factory.mktemp("run"), data))


@pytest.fixture(scope="module")
def expected(data, model):
    """Three steps from frames 1 and 2 of each test trajectory, as plain arrays give them."""
    found = []
    for run, inputs in zip(data.trajectories(split="test"), data.inputs(split="test"), strict=True):
        inputs |= {name: inputs[name][1:6] for name in ("q", "wind")}
        found.append(model.rollout(run[1:3], 3, inputs=inputs))
    return np.array(found)


def stacked(result):
    return result.to_dataarray("field").transpose(..., "time", "field", "x", "y").values


def test_a_view_reads_only_what_is_used(data):
    fresh = pdeloom.open_dataset(data.root)
    view = fresh.to_xarray(split="test")
    assert dict(view.sizes) == {"sample": 3, "time": 8, "x": 8, "y": 6}
    assert (view.kappa.dims, view.depth.dims) == (("sample",), ("sample", "x", "y"))
    assert_allclose(view.time, 0.1 * np.arange(8))
    assert_allclose(view.x, (np.arange(8) + 0.5) / 8)
    assert "wind" in repr(view)
    assert fresh.source("a").bytes_fetched == 0
    assert_array_equal(
        view.v.sel(sample=18), waves(data.source("a").description, 3, seed=2)[1, :, 1]
    )
    assert fresh.source("a").bytes_fetched < 2 * 4 * 8 * 2 * 48
    for name, values in data.inputs(split="test")[2].items():
        assert_array_equal(view[name][2], values)


@given(
    st.tuples(
        *[st.integers(-3, 2) | st.slices(3) | st.lists(st.integers(0, 2), min_size=1, max_size=3)]
        * 4
    )
)
def test_any_selection_of_a_view_is_that_of_its_values(data, key):
    whole = xr.DataArray(np.array(list(data.trajectories(split="test")))[:, :, 0])
    assert_array_equal(data.to_xarray(split="test").u[key], whole[key])


def test_a_view_of_several_sources_needs_a_name(tmp_path):
    data = mixed_dataset(tmp_path)
    assert list(data.to_xarray("line")) == ["a", "b", "c"]
    with pytest.raises(pdeloom.UsageError, match="one, two, line"):
        data.to_xarray()


@given(
    order=st.permutations(["sample", "time", "x", "y"]), flip=st.sampled_from(["x", "y", "time"])
)
def test_a_rollout_goes_by_names_in_any_order(data, model, expected, order, flip):
    view = data.to_xarray(split="test").load().transpose(*order)
    history = view[["v", "u", "kappa"]].isel(time=[1, 2]).isel({flip: slice(None, None, -1)})
    inputs = view.isel(sample=[2, 0, 1]).drop_vars("kappa")
    result = model.rollout(history.assign_attrs(title="waves"), 3, inputs=inputs)
    assert (result.u.dims, result.attrs["title"]) == (tuple(order), "waves")
    assert_allclose(result.time, [0.3, 0.4, 0.5])
    assert all(result[dim].equals(history[dim]) for dim in ("sample", "x", "y"))
    assert_allclose(stacked(result.sortby(["x", "y"])), expected, atol=1e-5)


def test_a_data_array_gives_a_data_array(data, model, expected):
    view = data.to_xarray(split="test")
    history = view[["v", "u"]].to_dataarray("field").isel(sample=1, time=[1, 2])
    result = model.rollout(history, 3, inputs=view)
    assert (result.dims, result.name, result["sample"]) == (history.dims, None, 18)
    assert list(result.field) == ["v", "u"]
    assert_allclose(result.sel(field="u"), expected[1, :, 0], atol=1e-5)


def test_labels_that_do_not_fit_are_refused(data, model):
    view = data.to_xarray(split="test")
    history = view.isel(time=[0, 1])
    for wrong, message in [
        (history.rename(time="step"), "none is named 'time'"),
        (history.rename(x="row"), "has the axes"),
        (history.rename(u="w"), "has the fields"),
        (history.assign(v=history.v.isel(sample=0, drop=True)), "'v' has the dimensions"),
        (view.isel(time=[0, 2]), "dt 0.2, not 0.1"),
        (history.assign_coords(x=history.x * 3), "domain"),
        (history.roll(x=3, roll_coords=True), "'x' is not in order"),
        (view.isel(time=[6, 7]), "lacks some of .* the times"),
    ]:
        with pytest.raises(pdeloom.UsageError, match=message):
            model.rollout(wrong, 2, inputs=view)


def test_a_weather_file_keeps_its_dates_levels_units_and_descending_latitude(tmp_path):
    values = waves(describe("a", (6, 8), "abc"), 1, 60)[0] + np.arange(60, dtype="f4").reshape(
        -1, 1, 1, 1
    )
    dims = ("valid_time", "level", "lat", "lon")
    file = xr.Dataset(
        {"temp": (dims, values[:, :2], {"units": "K"}), "p": (dims[:1] + dims[2:], values[:, 2])},
        {
            "valid_time": xr.date_range("2020-02-27", periods=60, freq="6h"),
            "level": ("level", [850, 500], {"units": "hPa"}),
            "lat": np.linspace(50, 25, 6),
            "lon": np.arange(8.0),
        },
    )
    data = pdeloom.import_data(file, tmp_path / "data")
    view = data.to_xarray()
    assert_array_equal(view.time, file.valid_time)
    assert_array_equal(view.p[0].sel(lat=file.lat).transpose("time", "lat", "lon"), file.p)
    model = model_of(make_plan(tmp_path / "run", data))
    result = model.rollout(file.isel(valid_time=slice(6, 8)), 3)
    xr.testing.assert_identical(0 * result, 0 * file.isel(valid_time=slice(8, 11)))
    plain = model.rollout(data.trajectories()[0][6:8], 3)
    flat = model.rollout(view.isel(sample=0, time=[6, 7]), 3)
    assert_array_equal(flat.to_dataarray().transpose("time", ...), plain)
    xr.testing.assert_allclose(
        result.temp.sel(level=500, drop=True).rename(valid_time="time").sortby("lat"),
        flat.temp_500.drop_vars("sample").transpose("time", "lat", "lon"),
    )
    file.temp.attrs["units"] = "degC"
    with pytest.raises(pdeloom.UsageError, match="in degC, not K"):
        model.rollout(file.isel(valid_time=slice(2)), 3)


@pytest.mark.parametrize(
    ("freq", "clock", "dt"),
    [
        ("6h", Clock(unit="days"), 0.25),
        ("MS", Clock(unit="months"), 1),
        ("ME", Clock(unit="months"), 1),
        ("YS", Clock(unit="years"), 1),
    ],
)
@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_dates_go_on_as_the_calendar_does(freq, clock, dt, calendar):
    dates = xr.date_range("2019-12-01", periods=8, freq=freq, calendar=calendar)
    history = xr.DataArray(dates[:3], {"time": dates[:3]}).time
    for source in (describe("a", (8,), clock=clock).replace(dt=dt), None):
        assert list(following_times(history, 5, source).to_index()) == list(dates[3:])


def test_monthly_means_stay_at_the_middle_of_their_months():
    edges = xr.date_range("2020-01-01", periods=7, freq="MS")
    dates = edges[:-1] + (edges[1:] - edges[:-1]) / 2
    history = xr.DataArray(dates[:3], {"time": dates[:3]}).time
    assert list(following_times(history, 3, None).to_index()) == list(dates[3:])


def test_the_pretrained_model_takes_any_names():
    model, values = pdeloom.load("builtin:base"), waves(describe("a", (16,)), 4, 5)
    history = xr.DataArray(values[:, :, 0], {"t": 2 * np.arange(5)}, ("member", "t", "r"), "h").T
    result = model.rollout(history, 2)
    assert (result.name, result.dims, list(result.t)) == ("h", history.dims, [10, 12])
    assert_allclose(result.T, model.rollout(values, 2, "line")[:, :, 0], atol=1e-5)


def test_a_blow_up_holds_the_other_rollouts_with_their_labels(tmp_path, monkeypatch):
    data = wave_dataset(tmp_path / "data", [describe("a", (8,))])
    model = model_of(make_plan(tmp_path / "run", data))
    history, read = data.to_xarray(split="test").u[:, :2], model.model.read
    monkeypatch.setattr(
        model.model, "read", lambda s: read(s) / read(s).new([1, 0, 1])[:, None, None]
    )
    with pytest.raises(pdeloom.BlowUpError) as caught:
        model.rollout(history, 2)
    lost = caught.value.rollouts.isnull().all(["time", "x"])
    assert list(lost["sample"][lost]) == [18]


def test_meshes_of_different_sizes_are_padded_alike_everywhere(tmp_path):
    data = mesh_dataset(tmp_path, ragged=True)
    model = model_of(make_plan(tmp_path / "run", data, model=ON_MESHES["lattice"]))
    view, item = data.to_xarray(), data.windows(2, 1, split=None)[0]
    assert view.u[0, 0].count() == 60 < view.sizes["point"]
    assert_array_equal(item["history"][:, 0], view.u[0, :2])
    assert_array_equal(item["inputs"]["point_x"], view.point_x[0])
    result = model.rollout(view.isel(time=[0, 1]), 2).u
    alone = model.rollout(data.trajectories()[0][:2], 2, inputs=data.inputs()[0])
    assert_allclose(result[0].dropna("point"), alone[:, 0], atol=1e-5)

    def step(history, inputs):
        return model.rollout(history, 1, inputs=inputs)

    ours, theirs = pdeloom.evaluate(model, data), pdeloom.evaluate(step, data, history=2)
    assert theirs["sources"]["a"]["nrmse"] == pytest.approx(ours["sources"]["a"]["nrmse"], rel=1e-4)
