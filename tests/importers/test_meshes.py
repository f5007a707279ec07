"""Meshes and 3D grids, against the numbers that were written or that another reader gives."""

import shutil
import zipfile

import meshio
import numpy as np
import pytest
import xarray as xr
from scipy.io import netcdf_file

from pdeloom.importers.discovery.files import fingerprint
from tests.domains.support import FRAMES, scattered, wave_on
from tests.importers.layouts import write_comsol, write_hdf5

POINTS, CELLS = scattered(40)
U, TIMES = wave_on(POINTS), 0.5 * np.arange(FRAMES)
FLAT = np.pad(POINTS, [(0, 0), (0, 1)])


def write_vtu(folder):
    folder.mkdir(exist_ok=True)
    for number, frame in enumerate(U):
        mesh = meshio.Mesh(FLAT, {"triangle": CELLS}, {"u": frame})
        mesh.write(folder / f"u_{5 * number}.vtu")
    return folder


def write_pvd(file, prefix="parts/"):
    rows = (f'<DataSet timestep="{t}" file="{prefix}u_{5 * n}.vtu"/>' for n, t in enumerate(TIMES))
    file.write_text(
        f'<VTKFile type="Collection"><Collection>{"".join(rows)}</Collection></VTKFile>'
    )
    return file


def as_pvd(folder):
    write_vtu(folder / "parts")
    return [write_pvd(folder / "u.pvd")]


def as_numbered(folder):
    return [write_vtu(folder / "parts"), "--dt", 0.5]


def as_exodus(folder):
    sizes = {"time_step": None, "len_name": 33, "num_dim": 2, "num_nodes": len(POINTS)}
    sizes |= {"num_elem": len(CELLS), "num_el_blk": 1, "num_el_in_blk1": len(CELLS)}
    variables = {
        "time_whole": ("d", "time_step", TIMES),
        "eb_status": ("i", "num_el_blk", [1]),
        "eb_prop1": ("i", "num_el_blk", [1]),
        "coordx": ("d", "num_nodes", POINTS[:, 0]),
        "coordy": ("d", "num_nodes", POINTS[:, 1]),
        "connect1": ("i", "num_el_in_blk1 num_nod_per_el1", CELLS + 1),
        "name_nod_var": ("c", "num_nod_var len_name", np.array([b"u"], "S33").view("S1")),
        "vals_nod_var1": ("d", "time_step num_nodes", U),
    }
    with netcdf_file(folder / "u.exo", "w", version=2) as file:
        file.api_version = file.version = np.float32(5.1)
        file.floating_point_word_size, file.file_size, file.title = 8, 1, "waves"
        for name, size in (sizes | {"num_nod_per_el1": 3, "num_nod_var": 1}).items():
            file.createDimension(name, size)
        for name, (kind, axes, values) in variables.items():
            file.createVariable(name, kind, axes.split())[:] = values
        file.variables["connect1"].elem_type, file.variables["eb_prop1"].name = "TRI3", "ID"
    return [folder / "u.exo"]


def as_comsol(folder):
    write_comsol(folder / "u.dat", POINTS, {f"u @ t={t}": u for t, u in zip(TIMES, U, strict=True)})
    return [folder / "u.dat"]


def as_arrays(folder):
    np.savez(folder / "u.npz", u=U, places=POINTS)
    return [folder / "u.npz", "--points", "places", "--axes", "time,point", "--dt", 0.5]


@pytest.mark.parametrize("write", [as_pvd, as_numbered, as_exodus, as_comsol, as_arrays])
def test_each_format_gives_the_values_and_places_that_were_written(load, tmp_path, write):
    found = load(*write(tmp_path))
    np.testing.assert_allclose(found.values[0, :, 0], U, atol=1e-6)
    (inputs,) = found.dataset.inputs()
    np.testing.assert_allclose(
        np.column_stack([inputs["point_x"], inputs["point_y"]]), POINTS, atol=1e-6
    )
    assert found.description.dt == 0.5


def test_a_series_may_refer_only_to_files_beside_or_below_it(refusal, tmp_path):
    write_vtu(tmp_path / "parts")
    (inner := tmp_path / "inner").mkdir()
    (inner / "linked").symlink_to(tmp_path / "parts")
    for prefix in ("../parts/", f"{tmp_path}/parts/", "linked/"):
        assert "not beside or below" in refusal(write_pvd(inner / "u.pvd", prefix))
    assert "missing" in refusal(write_pvd(inner / "u.pvd"))


def test_a_damaged_part_and_a_reader_that_crashes_become_messages(refusal, tmp_path, monkeypatch):
    (index,), part = as_pvd(tmp_path), tmp_path / "parts/u_10.vtu"
    part.write_bytes(part.read_bytes()[:700])
    assert "damaged" in refusal(index)
    (tmp_path / "pyvista.py").write_text("import os, sys\nsys.stdin.readline()\nos._exit(139)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "crashed on it" in refusal(index)


def test_a_series_has_the_hash_of_its_parts_wherever_it_lies(load, tmp_path):
    (tmp_path / "a").mkdir()
    (entry,) = load(*as_pvd(tmp_path / "a")).source.origin["files"]
    moved = (tmp_path / "a").rename(tmp_path / "b")
    assert fingerprint(moved / "u.pvd")["sha256"] == entry["sha256"]
    shutil.copy(moved / "parts/u_0.vtu", moved / "parts/u_10.vtu")
    assert fingerprint(moved / "u.pvd")["sha256"] != entry["sha256"]


def test_a_cases_marker_has_the_hash_of_its_mesh_and_times_but_not_of_its_logs(tmp_path):
    (marker := tmp_path / "case.foam").touch()
    hashes = set()
    for name in ("constant/polyMesh/points", "0/U", "1e-05/U", "logs/solver"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("1")
        hashes.add(fingerprint(marker)["sha256"])
    assert len(hashes) == 3


def test_3d_data_however_they_say_so(load, tmp_path):
    cube = np.random.default_rng(0).normal(size=(FRAMES, 7, 5, 4))
    x, y, z = (np.arange(n) / 2 for n in cube.shape[1:])
    np.save(tmp_path / "u.npy", cube.transpose(3, 0, 2, 1))
    np.savez(tmp_path / "u.npz", u=cube, t=TIMES, x=x, y=y, z=z)
    xr.Dataset({"u": (("time", "z", "y", "x"), cube.transpose(0, 3, 2, 1))}).to_netcdf(
        tmp_path / "u.nc"
    )
    coordinates = {
        f"{name}-coordinate": at for name, at in zip("xyzt", (x, y, z, TIMES), strict=True)
    }
    write_hdf5(tmp_path / "u.h5", {"density": cube[None], **coordinates})
    points = np.stack(np.meshgrid(x, y, z, indexing="ij"), -1).reshape(-1, 3)
    write_comsol(
        tmp_path / "u.dat",
        points,
        {f"u @ t={t}": u.ravel() for t, u in zip(TIMES, cube, strict=True)},
    )
    for name, *flags in (
        ["u.npy", "--axes", "z,time,y,x"],
        ["u.npz"],
        ["u.nc"],
        ["u.h5"],
        ["u.dat"],
    ):
        np.testing.assert_allclose(load(tmp_path / name, *flags).values[0, :, 0], cube, atol=1e-6)


def test_3d_data_survive_the_wells_layout(cli, load, tmp_path):
    cubes = np.random.default_rng(0).normal(size=(6, 4, 7, 5, 3)).astype("f4")
    np.save(tmp_path / "u.npy", cubes)
    first = load(tmp_path / "u.npy", "--axes", "sample,time,x,y,z")
    (folder,) = cli.json("export", first.dataset.root, "--out", tmp_path / "well")[
        "sources"
    ].values()
    for split in ("train", "test"):
        np.testing.assert_array_equal(
            *(one.dataset.trajectories(split=split) for one in (first, load(folder)))
        )


def physical(found):
    return found.values[0] + found.description.datums


def test_a_tide_in_ugrid(load, real_data):
    found, theirs = load(file := real_data / "ADH_SanDiego.nc"), xr.load_dataset(file)
    np.testing.assert_allclose(physical(found)[:, 0], theirs["depth"], rtol=1e-6, atol=1e-6)
    np.testing.assert_allclose(found.dataset.inputs()[0]["point_x"], theirs["node_x"], rtol=1e-7)


def test_a_masked_sea_in_3d(load, real_data):
    found = load(file := real_data / "cmems_mod_bal_phy_anfc_P1D.nc")
    for values, name in zip(
        physical(found).swapaxes(0, 1), found.description.field_names, strict=True
    ):
        theirs = xr.load_dataset(file)[name].values.transpose(0, 3, 2, 1)
        np.testing.assert_allclose(values, theirs, rtol=1e-6)


def test_xdmf_from_fenics(load, real_data):
    import h5py

    found = load(real_data / "no_checkpoint.xdmf")
    with h5py.File(real_data / "no_checkpoint.h5") as file:
        theirs = [values[:, 0] for values in file["VisualisationVector"].values()]
    np.testing.assert_allclose(physical(found)[:, 0], theirs, rtol=1e-6, atol=1e-7)


def test_a_fracture_from_opengeosys(load, real_data):
    found = load(*(real_data / "fracture").glob("*.pvd"))
    theirs = meshio.read(*(real_data / "fracture").glob("*/*_0_96.vtu")).point_data["temperature"]
    place = found.description.field_names.index("temperature")
    np.testing.assert_allclose(physical(found)[-1, place], theirs.ravel(), rtol=1e-6)


def test_an_openfoam_case(load, real_data, tmp_path):
    with zipfile.ZipFile(shutil.copy(real_data / "OpenFOAM.zip", tmp_path)) as archive:
        archive.extractall(tmp_path)
    case = next(tmp_path.rglob("cavity"))
    found, last = load(case), max(case.glob("[0-9]*"), key=lambda folder: float(folder.name))
    listed = (last / "p").read_text().partition("internalField")[2].split("(")[1].partition(")")[0]
    place = found.description.field_names.index("p")
    np.testing.assert_allclose(
        physical(found)[-1, place].ravel(), np.array(listed.split(), float), rtol=1e-6
    )
