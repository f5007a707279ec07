"""Each layout is recognised without flags, and every value lands where it belongs."""

import math

import numpy as np
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from tests.importers.layouts import (
    TIMES,
    XS,
    YS,
    N,
    T,
    X,
    Y,
    coded,
    write_comsol,
    write_hdf5,
    write_mat73,
)

MATLAB = pytest.mark.parametrize("save", [savemat, write_mat73], ids=["v5", "v7.3"])


@MATLAB
def test_fno_navier_stokes_starts_with_a(load, tmp_path, save):
    truth = np.moveaxis(coded()[:, :, 0], 1, -1)
    save(path := tmp_path / "ns.mat", {"a": truth[..., 0], "u": truth[..., 1:], "t": TIMES[1:]})
    got = load(path)
    assert_array_equal(got.values, coded())
    assert (got.description.dt, got.description.start_time) == (0.25, 0)
    assert got.grid.boundary == ("periodic", "periodic")
    assert_allclose(got.positions(0), np.arange(X) / X)
    assert_array_equal(load(path, "--frames", "::3").values, coded()[:, ::3])
    alone = load(path, "--key", "u")
    assert_array_equal(alone.values, coded()[:, 1:])
    assert alone.description.start_time == 0.25


@MATLAB
def test_fno_burgers_in_both_its_forms(load, tmp_path, save):
    truth = coded(ndim=1)[:, :, 0]
    output = truth * (np.arange(T) > 0)[:, None]
    save(tmp_path / "run.mat", {"input": truth[:, 0], "output": output})
    save(tmp_path / "pair.mat", {"a": truth[:, 0], "u": truth[:, 1]})
    assert_array_equal(load(tmp_path / "run.mat").values, coded(ndim=1))
    assert_array_equal(load(tmp_path / "pair.mat").values, coded(ndim=1)[:, :2])


@MATLAB
def test_a_pinn_file_is_matched_by_lengths_and_complex_becomes_two_fields(load, tmp_path, save):
    truth = coded(2, ndim=1, samples=1)
    wave = (truth[0, :, 0] + 1j * truth[0, :, 1]).T
    save(tmp_path / "nls.mat", {"Exact": wave, "x": XS[:, None], "tt": TIMES, "nu": 0.5})
    got = load(tmp_path / "nls.mat")
    assert_array_equal(got.values, truth)
    assert got.description.field_names == ("Exact_real", "Exact_imag")
    assert got.description.coefficients == {"nu": 0.5}
    assert_allclose(got.positions(0), XS)


def test_a_2d_pinn_file_with_meshgrid_coordinates(load, tmp_path):
    truth = coded(2, samples=1)
    u, v = truth[0].transpose(1, 3, 2, 0)
    x, y = np.meshgrid(XS, YS)
    savemat(tmp_path / "rd.mat", {"u": u, "v": v, "X": x, "Y": y, "t": TIMES})
    got = load(tmp_path / "rd.mat")
    assert_array_equal(got.values, truth)
    assert_allclose(got.positions(1), YS, atol=1e-12)


def shuffled_points():
    i, j = np.divmod(np.random.default_rng(0).permutation(X * Y), Y)
    return i, j, np.stack([XS[i], YS[j]], 1)


def test_a_pinn_list_of_points_that_fills_a_grid(load, tmp_path):
    i, j, points = shuffled_points()
    listed = coded(3, samples=1)[0][:, :, i, j].T
    content = {"U_star": listed[:, :2], "p_star": listed[:, 2], "X_star": points, "t": TIMES}
    savemat(tmp_path / "wake.mat", content)
    got = load(tmp_path / "wake.mat")
    assert_array_equal(got.values, coded(3, samples=1))
    assert got.description.components("U_star") == [0, 1]


def test_pdebench_1d_drops_the_extra_time(load, tmp_path):
    times = np.float32(0.01 * np.arange(T + 1))
    arrays = {"tensor": coded(ndim=1)[:, :, 0], "x-coordinate": np.float32(2 * XS - 1)}
    path = tmp_path / "1D_Burgers_Sols_Nu0.01.hdf5"
    got = load(write_hdf5(path, arrays | {"t-coordinate": times}, {"/": {"Nu": 0.01}}))
    assert_array_equal(got.values, coded(ndim=1))
    assert (got.description.dt, got.grid.domain) == (0.01, ((-1, 1),))
    assert got.description.coefficients == {"Nu": 0.01, "viscosity": 0.01 / math.pi}


def test_pdebench_cfd_keeps_its_loaders_order(load, tmp_path):
    names = ("density", "pressure", "Vx", "Vy")
    arrays = dict(zip(names, np.moveaxis(coded(4), 2, 0), strict=True))
    arrays |= {"x-coordinate": XS, "y-coordinate": YS, "t-coordinate": 0.05 * np.arange(T + 1)}
    got = load(write_hdf5(tmp_path / "2D_CFD_M0.1_trans_Train.hdf5", arrays, {"/": {"M": 0.1}}))
    assert_array_equal(got.values, coded(4))
    assert got.description.field_names == names
    assert got.description.components("velocity") == [2, 3]
    assert got.grid.boundary == ("open", "open")


@pytest.mark.parametrize(
    ("name", "fields", "order", "boundary"),
    [("2D_rdb_NA_NA", 1, (0, 2, 3, 1), "open"), ("2D_diff-react_NA_NA", 2, (0, 3, 2, 1), "wall")],
)
def test_pdebench_per_seed(load, tmp_path, name, fields, order, boundary):
    arrays, attrs = {}, {}
    for seed, run in enumerate(coded(fields)):
        arrays[f"{seed:04d}/data"] = run.transpose(order)
        arrays |= {f"{seed:04d}/grid/{k}": v for k, v in {"x": XS, "y": YS, "t": TIMES}.items()}
        attrs[f"{seed:04d}"] = {"config": f"sim:\n  Du: 1e-3\n  seed: {seed}\n"}
    got = load(write_hdf5(tmp_path / f"{name}.h5", arrays, attrs, compression="lzf"))
    assert_array_equal(got.values, coded(fields))
    assert got.description.coefficients == {"Du": 0.001}
    assert (got.grid.domain, got.grid.boundary) == (((0, 1), (-1, 1)), (boundary, boundary))


def test_pdearena_keeps_its_splits_true_dt_and_staggering(load, tmp_path):
    truth = coded(3, samples=2 * N)
    for group, part in (("train", truth[:N]), ("valid", truth[N:])):
        lines = {
            "t": np.linspace(18, 102, T),
            "x": np.linspace(0, 32, X),
            "y": np.linspace(0, 8, Y),
        }
        arrays = {name: np.tile(line, (N, 1)) for name, line in lines.items()}
        arrays |= dict(zip(("u", "vx", "vy"), np.moveaxis(np.float64(part), 2, 0), strict=True))
        arrays |= {"dt": np.full(N, 12.0), "buo_y": np.full(N, 0.5)}
        path = tmp_path / "arena" / f"NavierStokes2D_{group}_1_0.5.h5"
        write_hdf5(path, {f"{group}/{name}": values for name, values in arrays.items()})
    got = load(tmp_path / "arena")
    assert_array_equal(got.values, truth)
    assert got.members("validation") == [3, 4, 5]
    assert (got.description.dt, got.description.start_time) == (12, 18)
    assert (got.grid.domain, got.grid.boundary) == (((0, 32), (0, 8)), ("wall", "wall"))
    assert [field.offset for field in got.description.fields] == [(0.5, 0.5), (0, 0.5), (0.5, 0)]
    assert got.description.coefficients == {"buo_y": 0.5}


@pytest.mark.parametrize("store", ["h5netcdf", "scipy", "zarr2", "zarr3"])
def test_jax_cfd_goes_by_names_and_keeps_offsets(load, tmp_path, store):
    dims = ("sample", "time", "x", "y")
    u, v = np.moveaxis(coded(2), 2, 0)
    fields = {"v": (dims, v, {"offset": [0.5, 1]}), "u": (dims, u, {"offset": [1, 0.5]})}
    attrs = {"stable_time_step": 1e-3, "viscosity": 0.01}
    data = xr.Dataset(fields, {"time": TIMES, "x": XS, "y": YS}, attrs)
    data = data.transpose("y", "sample", "x", "time")
    if store.startswith("zarr"):
        data.to_zarr(tmp_path / "flow", zarr_format=int(store[-1]), consolidated=False)
    else:
        data.to_netcdf(tmp_path / "flow", engine=store)
    got = load(tmp_path / "flow")
    assert_array_equal(got.values, coded(2))
    assert [field.offset for field in got.description.fields] == [(1, 0.5), (0.5, 1)]
    assert (got.description.dt, got.description.coefficients) == (0.25, {"viscosity": 0.01})
    assert_allclose(got.positions(0), XS + 0.5 / X)
    assert got.description.components("velocity") == [0, 1]
    assert load(tmp_path / "flow", "--key", "v,u").description.components("velocity") == []


def test_netcdf_is_unpacked_and_a_descending_axis_turned(load, tmp_path):
    truth = coded(samples=1)
    dims = ("time", "lon", "lat")
    data = xr.Dataset({"t": (dims, truth[0, :, 0])}, {"time": TIMES, "lon": XS, "lat": YS})
    packing = {"t": {"dtype": "int16", "scale_factor": 0.5, "add_offset": 1e4, "_FillValue": -1}}
    data.isel(lat=slice(None, None, -1)).to_netcdf(tmp_path / "air.nc", encoding=packing)
    got = load(tmp_path / "air.nc")
    assert_array_equal(got.values, truth)
    assert_allclose(got.positions(1), YS, atol=1e-12)
    assert_array_equal(load(tmp_path / "air.nc", "--y", "1:4:2").values, truth[..., 1:4:2])


def write_poseidon(path, **arrays):
    named = {k: ([f"{k}{axis}" for axis in range(v.ndim)], v) for k, v in arrays.items()}
    xr.Dataset(named).to_netcdf(path, engine="h5netcdf")
    return path


def test_poseidon_names_channels_and_splits_by_position(load, tmp_path):
    truth = coded(3, samples=370)
    got = load(write_poseidon(tmp_path / "NS-Gauss.nc", velocity=truth))
    assert_array_equal(got.values, truth)
    assert got.description.field_names == ("u", "v", "tracer")
    assert got.members("validation") == list(range(10, 130))
    assert got.members("test") == list(range(130, 370))
    swapped = write_poseidon(tmp_path / "NS-SL.nc", velocity=coded(2).swapaxes(3, 4))
    assert_array_equal(load(swapped).values, coded(2))


def test_poseidon_gives_the_wave_speed_and_gravity_as_static_fields(load, tmp_path):
    truth = coded(2)
    truth[:, :, 1] = truth[:, :1, 1]
    path = write_poseidon(tmp_path / "Wave-Layer.nc", solution=truth[:, :, 0], c=truth[:, 0, 1])
    got = load(path)
    assert_array_equal(got.values, truth[:, :, :1])
    assert_array_equal([one["c"] for one in got.dataset.inputs()], truth[:, 0, 1])
    truth = coded(6)
    truth[:, :, 5] = truth[:, :1, 5]
    got = load(write_poseidon(tmp_path / "GCE-RT.nc", solution=truth))
    assert_array_equal(got.values, truth[:, :, :5])
    assert_array_equal([one["gravity"] for one in got.dataset.inputs()], truth[:, 0, 5])


def test_neuraloperator_views_of_a_shared_column_major_storage(load, tmp_path):
    both = torch.tensor(np.asfortranarray(coded(ndim=1, samples=2 * N)[:, :, 0], float))
    (tmp_path / "burgers").mkdir()
    for name, y in (("train", both[:N]), ("test", both[N:])):
        content = {"x": y[:, 0], "y": y, "visc": torch.tensor([[0.01]])}
        torch.save(content, tmp_path / "burgers" / f"burgers_{name}_6.pt")
    got = load(tmp_path / "burgers")
    assert_array_equal(np.stack(got.dataset.trajectories(split="test"))[:, :, 0], both[N:])
    assert (got.description.dt, got.description.coefficients) == (1, {"visc": 0.01})
    assert "--dt" in got.notes


@pytest.mark.parametrize("separator", ["   ", ","])
def test_comsol_with_two_variables_in_any_row_order(load, tmp_path, separator):
    i, j, points = shuffled_points()
    truth = coded(2, samples=1)
    columns = {
        f"{label} @ t={time:.2E}": truth[0, t, field, i, j]
        for t, time in enumerate(TIMES)
        for field, label in enumerate(("T (kg/(m*s))", "spf.U"))
    }
    got = load(write_comsol(tmp_path / "heat.txt", points, columns, separator))
    assert_array_equal(got.values, truth)
    assert (got.description.field_names, got.description.dt) == (("T", "spf.U"), 0.25)
    assert got.grid.domain == ((0, 1), (-1, 1))


def test_comsol_in_1d_with_a_sweep_and_complex_values(load, tmp_path):
    truth = coded(2, ndim=1)
    columns = {
        f"u (1) @ t={time:g}; k={n}": truth[n, t, 0] + 1j * truth[n, t, 1]
        for n in range(N)
        for t, time in enumerate(TIMES)
    }
    assert_array_equal(load(write_comsol(tmp_path / "u.dat", XS[:, None], columns)).values, truth)


@pytest.mark.parametrize("kind", ["npy", "npz", "h5", "pt", "old.pt", "mat", "v73.mat"])
def test_any_other_array_is_read_with_key_and_axes(load, tmp_path, kind):
    stored, path = coded(2).transpose(4, 2, 0, 3, 1), tmp_path / f"données à moi.{kind}"
    arrays = {"u": stored, "other": -stored}
    tensors = {name: torch.tensor(values) for name, values in arrays.items()}
    {
        "npy": lambda: np.save(path, np.asfortranarray(stored, ">f8")),
        "npz": lambda: np.savez_compressed(path, **arrays),
        "h5": lambda: write_hdf5(path, arrays),
        "pt": lambda: torch.save(tensors, path),
        "old.pt": lambda: torch.save(tensors, path, _use_new_zipfile_serialization=False),
        "mat": lambda: savemat(path, arrays),
        "v73.mat": lambda: write_mat73(path, arrays),
    }[kind]()
    got = load(path, "--key", "u", "--axes", "y,field,sample,x,time")
    assert_array_equal(got.values, coded(2))
    assert got.grid.boundary == ("unknown", "unknown")
