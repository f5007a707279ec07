import os
import pickle
import re
import shlex
import zipfile

import h5py
import numpy as np
import pytest
import torch
import xarray as xr
from numpy.testing import assert_array_equal
from scipy.io import savemat

from tests.importers.layouts import (
    TIMES,
    XS,
    YS,
    coded,
    waves,
    write_comsol,
    write_hdf5,
    write_mat73,
)

AXES = ("--axes", "sample,time,x")


@pytest.mark.parametrize("kind", ["npy", "npz", "h5", "pt", "mat", "v73.mat", "nc", "3.nc", "dat"])
def test_a_truncated_file(refusal, tmp_path, kind):
    u, path = waves(), tmp_path / f"u.{kind}"
    named = xr.Dataset({"u": (("sample", "time", "x"), u)})
    columns = {f"u @ t={t}": frame for t, frame in enumerate(u[0])}
    {
        "npy": lambda: np.save(path, u),
        "npz": lambda: np.savez(path, u=u),
        "h5": lambda: write_hdf5(path, {"u": u}),
        "pt": lambda: torch.save(torch.tensor(u), path),
        "mat": lambda: savemat(path, {"u": u}),
        "v73.mat": lambda: write_mat73(path, {"u": u}),
        "nc": lambda: named.to_netcdf(path, engine="h5netcdf"),
        "3.nc": lambda: named.to_netcdf(path, engine="scipy"),
        "dat": lambda: write_comsol(path, np.arange(32.0)[:, None], columns),
    }[kind]()
    os.truncate(path, path.stat().st_size * 2 // 3)
    message = refusal(path, *AXES)
    assert "is truncated" in message
    assert path.name in message


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("kind", ["pt", "old.pt", "pkl", "npy", "npz"])
def test_a_pickle_that_would_run_code(refusal, tmp_path, kind):
    path, content = tmp_path / f"u.{kind}", {"y": MakesAFolder(tmp_path / "ran")}
    {
        "pt": lambda: torch.save(content, path),
        "old.pt": lambda: torch.save(content, path, _use_new_zipfile_serialization=False),
        "pkl": lambda: path.write_bytes(pickle.dumps(content)),
        "npy": lambda: np.save(path, content),
        "npz": lambda: np.savez(path, u=content),
    }[kind]()
    assert "could run code" in refusal(path, *AXES)
    assert not (tmp_path / "ran").exists()


def test_a_zarr_array_stored_as_a_pickle(refusal, tmp_path):
    store = tmp_path / "u.zarr"
    data = xr.Dataset({"u": (("sample", "time", "x"), waves())})
    data.to_zarr(store, zarr_format=2, consolidated=False)
    layout = store / "u" / ".zarray"
    layout.write_text(
        layout.read_text().replace('"filters": null', '"filters": [{"id": "pickle"}]')
    )
    assert "could run code" in refusal(store)


@pytest.mark.parametrize("kind", ["h5", "sparse.h5", "npy", "pt", "zarr"])
def test_a_shape_that_claims_terabytes(refusal, tmp_path, kind):
    path, shape = tmp_path / f"u.{kind}", (10**4, 10**4, 10**4)
    if kind.endswith("h5"):
        with h5py.File(path, "w") as file:
            chunks = (1, 1, 100) if kind == "h5" else None
            file.create_dataset("u", shape, "f4", chunks=chunks)[0, 0, 0] = 1
    elif kind == "npy":
        with path.open("wb") as file:
            header = {"descr": "<f4", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
    elif kind == "pt":
        torch.save(torch.zeros(1).expand(shape), path)
    else:
        import zarr

        dims = ("sample", "time", "x")
        zarr.open_group(path).create_array("u", shape=shape, dtype="f4", dimension_names=dims)
    assert "4.0 TB" in refusal(path, *AXES)


def test_a_decompression_bomb(refusal, tmp_path, monkeypatch):
    monkeypatch.setattr("pdeloom.importers.arrays.ALWAYS_ALLOWED_BYTES", 1 << 20)
    zeros = np.zeros((100, 100, 100))
    np.savez_compressed(tmp_path / "u.npz", u=zeros)
    savemat(tmp_path / "u.mat", {"u": zeros}, do_compression=True)
    torch.save(torch.tensor(zeros), tmp_path / "plain.pt")
    with (
        zipfile.ZipFile(tmp_path / "plain.pt") as plain,
        zipfile.ZipFile(tmp_path / "u.pt", "w", zipfile.ZIP_DEFLATED) as packed,
    ):
        for name in plain.namelist():
            packed.writestr(name, plain.read(name))
    for name in ("u.npz", "u.mat", "u.pt"):
        assert "claims 8 MB" in refusal(tmp_path / name, *AXES)


@pytest.mark.parametrize("how", ["link", "external"])
def test_hdf5_never_pulls_in_another_file(refusal, tmp_path, how):
    u = waves()
    other = str(write_hdf5(tmp_path / "other.h5", {"u": u}))
    with h5py.File(tmp_path / "u.h5", "w") as file:
        if how == "link":
            file["u"] = h5py.ExternalLink(other, "u")
        else:
            file.create_dataset("u", u.shape, "f4", external=[(other, 0, u.nbytes)])
    assert "another file" in refusal(tmp_path / "u.h5", *AXES)


def test_a_steady_problem(refusal, tmp_path):
    states = coded()[:, 0, 0]
    savemat(tmp_path / "darcy.mat", {"coeff": states, "sol": states})
    torch.save({"x": torch.tensor(states) > 0, "y": torch.tensor(states)}, tmp_path / "darcy.pt")
    write_hdf5(tmp_path / "darcy.h5", {"tensor": states[:, None], "x-coordinate": XS})
    write_comsol(tmp_path / "darcy.dat", XS[:, None], {"u (m)": XS})
    np.savez(tmp_path / "darcy.npz", u=states[0], x=XS, y=YS)
    for ending in ("mat", "pt", "h5", "dat", "npz"):
        assert "no time axis" in refusal(tmp_path / f"darcy.{ending}")
    assert "no time axis" in refusal(tmp_path / "darcy.pt", "--key", "y", "--axes", "sample,x,y")


def test_an_edited_comsol_header_is_not_taken_for_a_steady_problem(refusal, tmp_path):
    path = write_comsol(tmp_path / "u.csv", XS[:, None], {f"u @ t={t}": XS for t in range(3)}, ",")
    path.write_bytes(path.read_bytes().replace(b"% X", b"X"))
    assert "does not name the columns" in refusal(path)


def test_axes_are_never_guessed_from_rank(refusal, tmp_path):
    np.save(tmp_path / "u.npy", waves())
    assert "Pass --axes" in refusal(tmp_path / "u.npy")


def test_two_readings_are_refused_with_flags_that_work(refusal, load, tmp_path):
    square = waves(1, 8, 8)[0]
    savemat(path := tmp_path / "square.mat", {"usol": square, "x": np.arange(8), "t": np.arange(8)})
    first, second = re.findall(r"(?m)^  (--key.*)$", refusal(path))
    assert_array_equal(
        load(path, *shlex.split(first)).values[0, :, 0].T,
        load(path, *shlex.split(second)).values[0, :, 0],
    )


def test_axes_that_contradict_the_coordinates(refusal, tmp_path):
    np.savez(tmp_path / "u.npz", u=coded(ndim=1)[:, :, 0], x=XS, t=TIMES)
    assert "order of the axes" in refusal(tmp_path / "u.npz", "--axes", "sample,x,time")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--key usoll --axes sample,time,x", "Did you mean 'usol'"),
        ("--axes sample,tme,x", "'tme' is not an axis"),
        ("--axes time,x", "does not fit"),
        ("--axes sample,time,x --dt 0", "greater than 0"),
        ("--axes sample,time,x --dt nan", "finite"),
        ("--axes sample,time,x --frames 50:", "keeps 0 of the 12"),
        ("--axes sample,time,x --x ::0", "greater than 0"),
        ("--axes sample,time,x --y ::2", "1D data"),
        ("--axes sample,time,x --boundary periodc", "'periodic'"),
        ("--axes sample,time,x --domain 1:0", "[low, high]"),
        ("--axes sample,time,x --fields a,b", "2 names for the 1 fields"),
        ("--axes sample,time,x --divergence-free v", "--vector"),
        ("--axes sample,time,x --test nowhere.npz", "does not exist"),
    ],
)
def test_a_mistaken_flag(refusal, tmp_path, flags, cause):
    np.savez(tmp_path / "u.npz", usol=waves())
    assert cause in refusal(tmp_path / "u.npz", *flags.split())


def test_files_that_are_not_one_source(refusal, tmp_path):
    np.savez(tmp_path / "a.npz", u=coded(ndim=1)[:, :, 0], x=XS, t=TIMES)
    np.savez(tmp_path / "b.npz", u=coded(ndim=1)[:, :, 0], x=XS, t=2 * TIMES)
    assert "b.npz has dt 0.5" in refusal(tmp_path / "a.npz", tmp_path / "b.npz")
