"""Grids as VTK and CSV snapshots, which files belong together, and which arrays are read."""

import re

import numpy as np
import pandas as pd
import pytest
import pyvista as pv
import xarray as xr

from tests.domains.support import ON_MESHES
from tests.evaluation.models import saved, untrained
from tests.importers.layouts import write_comsol
from tests.importers.snapshots import (
    CELLS,
    FRAMES,
    POINTS,
    SQUARE,
    assert_is_the_wave,
    geometry,
    vtk_in_this_process,  # noqa: F401
    wave,
    with_wave,
    write_series,
)

IMAGE = pv.ImageData(dimensions=(16, 12, 1), spacing=(0.125, 0.25, 1), origin=(1, 0, 0))
GRIDS = {
    "vti": IMAGE,
    "vtk": IMAGE,
    "vtr": pv.RectilinearGrid(np.arange(16) ** 2 / 200, np.arange(12) / 4),
    "vts": pv.StructuredGrid(*np.meshgrid(np.arange(16) / 8, -np.arange(12) / 4, [0.0])),
}


@pytest.mark.parametrize(
    ("ending", "on_cells"), [*((ending, False) for ending in GRIDS), ("vti", True)]
)
def test_a_regular_grid_is_a_grid(load, tmp_path, ending, on_cells):
    (folder := tmp_path / "run").mkdir()
    for time in range(FRAMES):
        with_wave(GRIDS[ending], time, on_cells).save(folder / f"c_{50 * time}.{ending}")
    assert_is_the_wave(found := load(folder))
    assert (found.grid.kind, found.grid.shape) == ("2D", (15, 11) if on_cells else (16, 12))
    assert found.description.dt == 50
    assert len(found.source.origin["files"]) == FRAMES


def test_a_grid_in_pieces_with_ghosts_through_a_pvd(load, tmp_path):
    def pieces(time):
        whole = with_wave(IMAGE, time)
        left, right = (whole.extract_subset((*x, 0, 11, 0, 0)) for x in ((0, 9), (8, 15)))
        left.cell_data["vtkGhostType"] = np.tile(np.arange(9) == 8, 11).astype("u1")
        left["u"][9::10] = 0
        return [left, right]

    found = load(write_series(tmp_path / "run", [*map(pieces, range(FRAMES))], "vti"))
    assert_is_the_wave(found)
    assert (found.grid.shape, found.description.dt) == ((16, 12), 0.5)


def test_a_grid_that_claims_a_false_size_is_refused(refusal, tmp_path):
    pv.ImageData(dimensions=(4000, 4000, 4000)).save(tmp_path / "u.vti")
    assert "over the limit" in refusal(tmp_path / "u.vti")


def test_a_curved_grid_is_a_mesh(load, tmp_path):
    turned = IMAGE.cast_to_structured_grid().rotate_z(30)
    found = load(
        write_series(tmp_path / "run", [with_wave(turned, t) for t in range(FRAMES)], "vts")
    )
    assert_is_the_wave(found)
    assert geometry(found)[1] == pytest.approx(15 / 8 * 11 / 4)


@pytest.mark.parametrize(
    ("shape", "ending", "names"),
    [(SQUARE, "vtu", ("U_x", "U_y")), (pv.ImageData(dimensions=(6, 1, 5)), "vti", ("U_x", "U_z"))],
)
def test_a_plane_flow_is_a_vector_of_two(load, tmp_path, shape, ending, names):
    frames = [shape.copy() for _ in range(FRAMES)]
    for time, frame in enumerate(frames):
        frame["U"] = (
            wave(frame.points, time)[:, None] * (np.ptp(shape.points, axis=0) > 0) * [1, 2, 3]
        )
    found = load(write_series(tmp_path / "run", frames, ending))
    assert [(f.name, f.vector) for f in found.description.fields] == [(n, "U") for n in names]
    ratio = found.values[:, :, 1] / found.values[:, :, 0]
    np.testing.assert_allclose(ratio, 1 + "xyz".index(names[1][-1]), rtol=1e-6)


def table(time, shuffled=False):
    x, y = IMAGE.points[:, :2].T
    rows = pd.DataFrame({"x": x, "y": y, "u": wave(IMAGE.points, time)})
    return rows.sample(frac=1, random_state=time) if shuffled else rows


def as_paraview_saves(t):
    rows = table(t).rename(columns={"x": "Points:0", "y": "Points:1"})
    return rows.assign(**{"Points:2": 0, "Time": t}).to_csv(index=False, quoting=2)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("c_{:03d}.csv", lambda t: table(t).to_csv(index=False)),
        ("c_t{:.2f}.csv", lambda t: table(t, shuffled=True).to_csv()),
        ("c {}.CSV", lambda t: "Run 3;;\n\n" + table(t).to_csv(index=False, sep=";", decimal=",")),
        ("c{}.tsv", lambda t: table(t).to_csv(sep="\t", header=["X (m)", "Y (m)", "u [K]"])),
        ("c_{:.1e}.csv", lambda t: table(t).to_csv(index=False)),
        ("c0.{}.csv", as_paraview_saves),
    ],
)
def test_csv_snapshots_however_they_are_saved(load, tmp_path, name, text):
    (folder := tmp_path / "run").mkdir()
    (folder / "residuals.csv").write_text("iteration,p\n1,0.1\n")
    for time in range(FRAMES):
        (folder / name.format(time)).write_text(text(time))
    assert_is_the_wave(found := load(folder))
    assert (found.grid.shape, found.description.dt) == ((16, 12), 1)


def test_one_table_of_all_times_and_scattered_points(load, tmp_path):
    rows = pd.concat([table(time).drop([20, 21]).assign(t=time / 4) for time in range(FRAMES)])
    rows.sample(frac=1, random_state=0).to_csv(tmp_path / "u.csv", index=False)
    assert_is_the_wave(found := load(tmp_path / "u.csv"))
    assert (found.grid.kind, found.grid.points, found.description.dt) == ("mesh", 190, 0.25)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text.replace("\n1.0,0.0,", "\n1.0,0.0,n/a "), "in c_2.csv, line 2 has 'n/a"),
        (lambda text: text.replace("\n1.0,0.0,", "\n,0.0,"), "line 2 has no x"),
        (lambda text: text[: text.rindex("\n", 0, -1)], "191 points of frame 2 (c_2.csv)"),
    ],
)
def test_a_spoilt_snapshot_is_named(refusal, tmp_path, spoil, cause):
    (folder := tmp_path / "run").mkdir()
    for time in range(FRAMES):
        text = table(time).to_csv(index=False)
        (folder / f"c_{time}.csv").write_text(spoil(text) if time == 2 else text)
    assert cause in refusal(folder)


@pytest.mark.parametrize("pattern", ["{}_run{}.{}.vti", "{0}_{2}_re{1}.vti", "{0}_t{2}_{1}.vti"])
def test_numbered_files_of_several_runs_and_fields_in_one_folder(load, tmp_path, pattern):
    (folder := tmp_path / "runs").mkdir()
    IMAGE.save(folder / "geometry.vti")
    for run, time in np.ndindex(2, 12):
        for name in ("c", "d"):
            frame = IMAGE.copy()
            frame[name] = wave(IMAGE.points, time) + run + 10 * (name == "d")
            frame.save(folder / pattern.format(name, run, time))
    found = load(folder)
    expected = [
        [wave(IMAGE.points[0], t) + run + np.r_[0, 10] for t in range(12)] for run in (0, 1)
    ]
    np.testing.assert_allclose(found.values[..., 0, 0], expected, rtol=1e-6)
    assert "Left out: geometry.vti" in found.notes


def test_an_array_that_is_constant_in_one_run_is_read_in_all(load, tmp_path):
    for run in range(3):
        frames = [with_wave(SQUARE, run * time) for time in range(FRAMES)]
        for frame in frames:
            frame["source"], frame["rank"] = run * POINTS[:, 0], np.zeros(81)
        write_series(tmp_path / f"runs/{run}", frames)
    found = load(tmp_path / "runs")
    sources = [inputs["source"] for inputs in found.dataset.inputs()]
    np.testing.assert_allclose(sources, np.outer(range(3), POINTS[:, 0]))
    assert found.description.field_names == ("u",)
    assert "Left out: rank" in found.notes


def test_the_advice_brings_in_an_array_that_some_times_lack(load, refusal, tmp_path):
    frames = [with_wave(SQUARE, time) for time in range(FRAMES)]
    for time in (1, 3, 5):
        frames[time]["v"] = time * POINTS[:, 0]
    first = load(file := write_series(tmp_path / "run", frames))
    assert first.description.field_names == ("u",)
    advice = re.search(r"Left out: v, .*? pass (--frames \S+)\.", first.notes)[1]
    assert advice in refusal(file, "--key", "v")
    second = load(file, *advice.split())
    np.testing.assert_allclose(second.values[0, :, 1], np.outer([1, 3, 5], POINTS[:, 0]))


@pytest.mark.parametrize("dim", ["n_face", "ncol"])
def test_a_ugrid_mesh_in_one_file_serves_the_values_in_others(load, refusal, tmp_path, dim):
    (folder := tmp_path / "run").mkdir()
    role = {"cf_role": "mesh_topology", "topology_dimension": 2}
    role |= {"node_coordinates": "node_x node_y", "face_node_connectivity": "faces"}
    nodes = {f"node_{axis}": ("n_node", line) for axis, line in zip("xy", POINTS.T, strict=True)}
    mesh = xr.Dataset({"mesh": ((), 0, role), "faces": (("n_face", "three"), CELLS), **nodes})
    mesh.to_netcdf(folder / "grid.nc")
    for part, times in enumerate(np.arange(FRAMES).reshape(2, -1)):
        values = wave(POINTS[CELLS].mean(1), times[:, None])
        xr.Dataset({"u": (("time", dim), values)}, {"time": times}).to_netcdf(
            folder / f"u{part}.nc"
        )
    assert_is_the_wave(found := load(folder))
    assert (found.grid.points, geometry(found)[1]) == (128, 1)
    assert len(found.source.origin["files"]) == 3
    assert "name those and this one together" in refusal(folder / "grid.nc")


def test_points_and_cells_in_one_file_serve_the_arrays_in_another(load, tmp_path):
    np.savez(tmp_path / "mesh.npz", points=POINTS, cells=CELLS)
    np.savez(tmp_path / "u.npz", u=wave(POINTS, np.arange(FRAMES)[:, None]))
    assert_is_the_wave(load(tmp_path / "u.npz", tmp_path / "mesh.npz", "--axes", "time,point"))


@pytest.mark.parametrize("separator", ["\t", ";", "   "])
def test_comsol_text_with_decimal_commas(load, tmp_path, separator):
    columns = {f"u (K) @ t={time / 2}": wave(POINTS, time) for time in range(FRAMES)}
    file = write_comsol(tmp_path / "u.txt", POINTS, columns, separator)
    file.write_bytes(file.read_bytes().replace(b".", b","))
    assert_is_the_wave(found := load(file))
    assert found.description.dt == 0.5


def test_a_grid_from_vti_serves_the_base_model_as_csv_does(cli, tmp_path):
    for kind in ("vti", "csv"):
        (tmp_path / kind).mkdir()
    for time in range(FRAMES):
        with_wave(IMAGE, time).save(tmp_path / f"vti/u_{time}.vti")
        table(time).to_csv(tmp_path / f"csv/u_{time}.csv", index=False)
    for kind in ("vti", "csv"):
        words = ["--input", tmp_path / kind, "--steps", 1, "--out", tmp_path / f"{kind}_next.pvd"]
        cli.json("predict", "builtin:base", *words)
    (first,), (second,) = (pv.read(tmp_path / f"{kind}_next.pvd") for kind in ("vti", "csv"))
    np.testing.assert_allclose(first.points, IMAGE.points)
    np.testing.assert_allclose(first["u"], second["u"], atol=1e-5)
    truth, last = (wave(IMAGE.points, time) for time in (FRAMES, FRAMES - 1))
    assert np.std(first["u"] - truth) < 0.5 * np.std(last - truth)


def test_a_model_of_a_mesh_takes_a_grid_as_one_and_gives_back_the_files_names(cli, load, tmp_path):
    frames = [IMAGE.copy() for _ in range(FRAMES)]
    for time, frame in enumerate(frames):
        frame["velocity_x"], frame["velocity_y"] = (wave(IMAGE.points, time + n) for n in (0, 3))
    meshes = [frame.cast_to_unstructured_grid() for frame in frames]
    source = load(write_series(tmp_path / "vtu", meshes)).description
    model = saved(untrained([source], model=ON_MESHES["lattice"]), tmp_path / "model")
    words = ["--input", write_series(tmp_path / "vti", frames, "vti"), "--steps", 1]
    cli.json("predict", model, *words, "--out", tmp_path / "out.pvd")
    (shown,) = pv.read(tmp_path / "out.pvd")
    assert (shown.array_names, shown.n_cells) == (["velocity_x", "velocity_y"], IMAGE.n_cells)
