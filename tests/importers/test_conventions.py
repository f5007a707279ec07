"""Ocean and weather files mean what their attributes say."""

import re

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from tests.files import advected

TYX = ("time", "y", "x")


def pattern(x, y, frames=8, seed=0):
    """[time, y, x] at these places."""
    t, y, x = np.ix_(np.arange(frames), np.asarray(y, float), np.asarray(x, float))
    return np.float32(np.sin(0.7 * x + 0.4 * y - 0.3 * t + seed) + 0.01 * x)


@pytest.fixture
def saved(tmp_path):
    def save(variables, coordinates=None, name="a.nc", attrs=None, **settings):
        xr.Dataset(variables, coordinates, attrs).to_netcdf(tmp_path / name, **settings)
        return tmp_path / name

    return save


def field(got, name):
    """[time, y, x] of the first trajectory."""
    return got.values[0, :, got.description.field_names.index(name)].swapaxes(1, 2)


SEA, LAND = pattern(range(7), range(5)), np.broadcast_to(np.arange(7) < 2, (5, 7))


@pytest.mark.parametrize(
    ("name", "flag", "attrs"),
    [
        ("kind", 1.0 - LAND, {"flag_values": [0.0, 1.0], "flag_meanings": "land water"}),
        ("kind", np.where(LAND, 6, 1), {"flag_masks": [1, 2, 4], "flag_meanings": "sea land lake"}),
        ("lsm", 1 * LAND, {"standard_name": "land_binary_mask"}),
        ("mask_rho", 1 - LAND, {}),
    ],
)
def test_flagged_land_is_a_mask_of_the_fields_that_end_there(load, saved, name, flag, attrs):
    variables = {"salt": (TYX, np.where(LAND, 24.3, SEA)), name: (("x", "y"), flag.T, attrs)}
    got = load(saved(variables))
    assert_array_equal(field(got, "salt"), np.where(LAND, np.nan, SEA))
    assert not got.description.inputs
    got = load(saved(variables | {"air": (TYX, SEA)}))
    assert [one.masked for one in got.description.fields] == [True, False]
    assert got.description.input_names == (name,)
    assert not load(saved(variables), "--ignore", name).description.masked


@pytest.mark.parametrize(
    ("attrs", "packing"),
    [
        ({"valid_range": [-2.0, 2.0]}, {}),
        ({"valid_min": -2.0}, {}),
        ({"valid_range": np.int32([-2000, 2000])}, {"dtype": "i4", "scale_factor": 1e-3}),
    ],
)
def test_values_outside_the_valid_range_are_a_mask(load, saved, attrs, packing):
    encoding = {"u": packing | ({"_FillValue": 2**30} if packing else {})}
    got = load(saved({"u": (TYX, np.where(LAND, -999, SEA), attrs)}, encoding=encoding))
    assert_allclose(field(got, "u"), np.where(LAND, np.nan, SEA), atol=1e-3)
    assert got.description.fields[0].bounds == (None, None)


@pytest.mark.parametrize("missing", [np.nan, 1e37])
def test_cells_that_fall_dry_get_a_value_and_land_stays_a_mask(advised, saved, missing):
    tide = pattern(range(7), range(5), 40)
    got = advised(
        r"--fill-value \d+", saved({"h": (TYX, np.where(LAND | (tide < 0), missing, tide))})
    )
    assert_array_equal(field(got, "h"), np.where(LAND, np.nan, tide.clip(0)))


def roms(has_coordinates):
    """The faces lie between the cells."""
    places = {"xi_rho": np.arange(7.0), "xi_u": np.arange(6) + 0.5}
    places |= {"eta_rho": np.arange(5.0), "eta_v": np.arange(4) + 0.5}
    eta_u = "eta_rho" if has_coordinates else "eta_u"

    def deep(x, y):
        return pattern(places[x], places[y])[:, None] * np.float32([1, 2, 3])[:, None, None]

    variables = {
        "u": (("time", "s_rho", eta_u, "xi_u"), deep("xi_u", "eta_rho")),
        "v": (("time", "s_rho", "eta_v", "xi_rho"), deep("xi_rho", "eta_v")),
        "zeta": (("time", "eta_rho", "xi_rho"), SEA),
    }
    return variables, places if has_coordinates else None


@pytest.mark.parametrize("has_coordinates", [True, False])
def test_a_c_grid_is_one_source_with_each_field_in_its_place(load, saved, has_coordinates):
    got = load(saved(*roms(has_coordinates)), "--domain", "-0.5:5.5,-0.5:3.5")
    names = got.description.field_names
    assert names == ("u_0", "u_1", "u_2", "v_0", "v_1", "v_2", "zeta")
    assert [got.description.fields[n].offset for n in (0, 3, 6)] == [(1, 0.5), (0.5, 1), (0.5, 0.5)]
    for number, size in enumerate([1, 2, 3, 1, 2, 3, 1]):
        truth = size * pattern(got.positions(0, number), got.positions(1, number))
        assert_allclose(field(got, names[number]), truth, atol=1e-6)


def wrf(drift=0):
    dims = ("Time", "south_north", "west_east")
    dates = xr.date_range("2020-01-01", periods=8, freq="3h").strftime("%Y-%m-%d_%H:%M:%S")
    t, y, x = np.meshgrid(range(8), range(5), range(7), indexing="ij")
    variables = {
        "Times": ("Time", dates.values.astype("S19")),
        "T": (dims, pattern(np.arange(7) + 0.5, np.arange(5) + 0.5)),
        "U": ((*dims[:2], "west_east_stag"), pattern(range(8), np.arange(5) + 0.5)),
        "V": (("Time", "south_north_stag", "west_east"), pattern(np.arange(7) + 0.5, range(6))),
        "XLAT": (dims, 20 + y / 10 + x / 99, {"units": "degree_north"}),
        "XLONG": (dims, x / 10 + y / 99 - drift * t, {"units": "degree_east"}),
    }
    return xr.Dataset(variables, attrs={"DX": 1e3, "DY": 1e3})


def test_wrf_has_winds_on_faces_and_dates_as_text(load, tmp_path):
    wrf().to_netcdf(tmp_path / "a.nc")
    got = load(tmp_path / "a.nc")
    source = got.description
    assert (source.field_names, source.components("velocity")) == (("T", "U", "V"), [1, 2])
    assert (source.dt, source.clock.unit, source.inputs) == (3, "hours", ())
    for number, name in enumerate(source.field_names):
        truth = pattern(got.positions(0, number) / 1e3, got.positions(1, number) / 1e3)
        assert_allclose(field(got, name), truth, atol=1e-6)


def test_a_moving_nest_is_refused_in_one_file_or_in_many(advised, load, refusal, tmp_path):
    wrf(drift=0.1).to_netcdf(tmp_path / "a.nc")
    assert "moves" in refusal(tmp_path / "a.nc")
    assert advised(r"--ignore [A-Z,]+", tmp_path / "a.nc").values.shape[:3] == (1, 8, 3)
    for drift in (0, 0.1):
        (folder := tmp_path / f"steps{drift}").mkdir()
        for step in range(8):
            wrf(drift).isel(Time=[step]).to_netcdf(folder / f"{step}.nc")
    assert load(tmp_path / "steps0").description.dt == 3
    assert "has moved" in refusal(folder)


def ensemble(levels, seed=0):
    members = np.stack([pattern(range(7), range(5), seed=seed + n) for n in range(4)])
    t = members[:, :, None] + np.float32(levels)[:, None, None]
    dims = ("number", "time", "level", "latitude", "longitude")
    coordinates = {"number": range(4), "level": ("level", levels, {"units": "hPa"})}
    return xr.Dataset({"t": (dims, t), "msl": ((*dims[:2], *dims[3:]), members)}, coordinates)


def test_levels_go_by_value_and_members_are_trajectories(load, refusal, tmp_path):
    ensemble([1000, 850, 500]).to_netcdf(a := tmp_path / "a.nc")
    ensemble([500, 1000, 850], seed=4).to_netcdf(b := tmp_path / "b.nc")
    for flags in ((), ("--axes", "sample,time,field,y,x")):
        got = load(a, b, *flags)
        assert got.description.field_names == ("t_1000", "t_850", "t_500", "msl")
        above = (got.values - got.values[:, :, 3:]).mean((1, 3, 4))
        assert_allclose(above, np.tile([1000, 850, 500, 0], (8, 1)), atol=1e-2)
    assert "--fields" in refusal(a, b, "--fields", "low,middle,high,msl")
    ensemble([1000, 700, 500], seed=4).to_netcdf(b)
    assert "t_700" in refusal(a, b)


def test_a_vertical_axis_in_no_order_is_sorted(load, tmp_path):
    volume = ensemble([500, 1000, 850])[["t"]]
    volume.level.attrs["axis"] = "Z"
    volume.to_netcdf(tmp_path / "a.nc")
    got = load(tmp_path / "a.nc")
    assert_allclose(got.values.mean((0, 1, 2, 3, 4)), got.positions(2), atol=1)


@pytest.mark.parametrize("members", [0, 2])
def test_each_forecast_is_a_trajectory_along_its_lead_time(load, saved, members):
    runs = advected(5 * max(members, 1), np.arange(6))
    dims = (*["number"] * bool(members), "time", "step", "x")
    values = runs.reshape(5, members, 6, 16).swapaxes(0, 1) if members else runs
    coordinates = {
        "time": xr.date_range("2020-01-01", periods=5),
        "step": np.arange(6) * np.timedelta64(6, "h"),
    }
    got = load(saved({"z": (dims, values)}, coordinates))
    assert_array_equal(got.values[:, :, 0], np.float32(runs))
    assert (got.description.dt, got.description.clock.unit) == (6, "hours")
    assert got.source.start_times == tuple(np.repeat(24 * np.arange(5), max(members, 1)))


@pytest.mark.parametrize(("first", "west"), [(150, -180), (-20, 0)])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_longitudes_that_wrap_run_on(load, saved, first, west, is_sorted):
    east = first + 5 * np.arange(12)
    stored, values = (east - west) % 360 + west, pattern(east / 5, range(5))
    order = np.argsort(stored) if is_sorted else np.arange(12)
    got = load(saved({"sst": (("time", "lat", "lon"), values[..., order])}, {"lon": stored[order]}))
    assert_allclose(got.positions(0) % 360, east % 360)
    assert_array_equal(field(got, "sst"), values)
    assert got.grid.is_even


def test_no_field_is_left_out_unsaid(load, refusal, saved):
    coarse = {f"c{n}": (("time", "j", "i"), SEA[:, :3, :4] + n) for n in range(12)}
    axes = {"i": ("i", range(4), {"axis": "X"}), "j": ("j", range(3), {"axis": "Y"})}
    path = saved({"u": (TYX, SEA)} | coarse, axes)
    fine, rest = re.findall(r"--key (\S+)", refusal(path))
    assert load(path, "--key", rest).description.field_names == tuple(coarse)
    got = load(path, "--key", fine)
    assert all(f"'{name}'" in got.notes for name in coarse)


def test_grib_with_levels_and_a_surface_field(load, tmp_path):
    eccodes = pytest.importorskip("eccodes")
    pytest.importorskip("cfgrib")
    grid = {"Ni": 7, "Nj": 5, "iDirectionIncrementInDegrees": 2, "jDirectionIncrementInDegrees": 2}
    grid |= {"latitudeOfFirstGridPointInDegrees": 8, "latitudeOfLastGridPointInDegrees": 0}
    grid |= {"longitudeOfFirstGridPointInDegrees": 0, "longitudeOfLastGridPointInDegrees": 12}
    kinds = [("pl", "t", 850), ("pl", "t", 500), ("sfc", "msl", 0)]
    with (tmp_path / "run.grib2").open("wb") as file:
        for day, step, (sample, name, level) in (
            (d, s, k) for d in (1, 2, 3) for s in range(8) for k in kinds
        ):
            message = eccodes.codes_grib_new_from_samples(f"regular_ll_{sample}_grib2")
            keys = {"shortName": name, "dataDate": 20200100 + day, "step": 6 * step}
            keys |= {"bitsPerValue": 24} | ({"level": level} if level else {})
            for key, value in (grid | keys).items():
                eccodes.codes_set(message, key, value)
            values = pattern(range(7), range(5), seed=day)[step, ::-1] + level
            eccodes.codes_set_values(message, values.astype(float).ravel())
            eccodes.codes_write(message, file)
            eccodes.codes_release(message)
    got = load(tmp_path / "run.grib2")
    assert (got.values.shape[:2], got.description.dt) == ((3, 8), 6)
    for name, level in (("t_850", 850), ("t_500", 500), ("msl", 0)):
        assert_allclose(field(got, name), level + pattern(range(7), range(5), seed=1), atol=1e-3)
    assert not list(tmp_path.glob("*.idx"))
