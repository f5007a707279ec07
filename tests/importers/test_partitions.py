"""Output in pieces, with ghosts or in changing order, is one mesh."""

import json

import h5py
import numpy as np
import pytest
import pyvista as pv
from hypothesis import given
from hypothesis import strategies as st
from vtkmodules.vtkFiltersCore import vtkConvertToPolyhedra
from vtkmodules.vtkFiltersParallel import vtkExtractUnstructuredGridPiece
from vtkmodules.vtkIOXML import vtkXMLUnstructuredGridWriter

from pdeloom.importers.discovery.files import fingerprint
from pdeloom.importers.streaming.source_files import read_input
from tests.domains.support import scattered
from tests.importers.snapshots import (
    CELLS,
    FRAMES,
    POINTS,
    SQUARE,
    assert_is_the_wave,
    geometry,
    unstructured,
    vtk_in_this_process,  # noqa: F401
    wave,
    with_wave,
    write_series,
)

KINDS = [pv.CellType.TRIANGLE, pv.CellType.QUAD, pv.CellType.TETRA, pv.CellType.HEXAHEDRON]


def part_of(mesh, own, ghosts):
    """These cells and a flagged layer of others, in which nothing is computed."""
    mesh = mesh.copy()
    mesh.cell_data["vtkGhostType"] = (~own).astype("u1")
    for data, is_own in ((mesh.cell_data, own), (mesh.point_data, None)):
        if "u" in data:
            held = mesh.cell_connectivity.reshape(mesh.n_cells, -1)[own]
            data["u"] = data["u"] * (np.isin(range(mesh.n_points), held) if is_own is None else own)
    piece = mesh.extract_cells(np.flatnonzero(own | ghosts))
    for data in (piece.point_data, piece.cell_data):
        data.pop("vtkOriginalPointIds", None), data.pop("vtkOriginalCellIds", None)
    return piece


def halves(mesh, overlap=0.0):
    x = mesh.cell_centers().points[:, 0] - 0.5
    return [part_of(mesh, side * x < 0, side * x < overlap) for side in (1, -1)]


def renumbered(mesh, random):
    points, cells = random.permutation(mesh.n_points), random.permutation(mesh.n_cells)
    corners = np.argsort(points)[mesh.cell_connectivity.reshape(mesh.n_cells, -1)[cells]]
    other = unstructured(mesh.points[points], corners, pv.CellType(mesh.celltypes[0]))
    other.point_data.update({name: values[points] for name, values in mesh.point_data.items()})
    other.cell_data.update({name: values[cells] for name, values in mesh.cell_data.items()})
    return other


def write_pvtu(folder, frames):
    write_series(folder, frames).unlink()
    for step, pieces in enumerate(frames):
        listed = "".join(f'<Piece Source="s{step}_{n}.vtu"/>' for n in range(len(pieces)))
        (folder / f"s{step}.pvtu").write_text(
            f'<VTKFile type="PUnstructuredGrid"><PUnstructuredGrid>{listed}</PUnstructuredGrid>'
            "</VTKFile>"
        )
    return folder


@given(st.integers(0, 9999), st.sampled_from(KINDS), st.booleans(), st.integers(1, 4))
def test_pieces_ghosts_and_renumbering_change_nothing(
    tmp_path_factory, seed, kind, on_cells, ranks
):
    random, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("pieces")
    dimensions = 2 if kind in KINDS[:2] else 3
    if kind in (pv.CellType.TRIANGLE, pv.CellType.TETRA):
        mesh = unstructured(*scattered(25, seed, dimensions), kind)
    else:
        block = pv.ImageData(dimensions=(4, 4, 3 * dimensions - 5)).cast_to_structured_grid()
        mesh = block.cast_to_unstructured_grid()
        mesh.points[:, :dimensions] += random.uniform(0, 0.2, (mesh.n_points, dimensions))
    frames = [with_wave(mesh, time, on_cells) for time in range(3)]

    def partitioned(frame):
        owners, ghosts = random.integers(ranks, size=mesh.n_cells), random.random(mesh.n_cells)
        pieces = (part_of(frame, owners == rank, ghosts < 0.3) for rank in np.unique(owners))
        return [renumbered(piece, random) for piece in pieces]

    def table(name, frames):
        """A row for each point: its geometry and its values, in order of position."""
        with read_input(write_series(folder / name, frames)) as source_files:
            rows = np.column_stack(
                [*source_files.mesh(0).geometry.values(), *source_files[0][:, 0]]
            )
        return rows[np.lexsort(rows[:, :dimensions].round(9).T)]

    pieces, whole = table("pieces", [*map(partitioned, frames)]), table("whole", frames)
    np.testing.assert_allclose(pieces, whole, atol=1e-9)


def test_a_partitioned_run_is_stored_as_the_serial_run_beside_it_is(load, tmp_path):
    frames, random = [with_wave(SQUARE, t) for t in range(FRAMES)], np.random.default_rng(0)
    write_series(tmp_path / "runs/a", frames)
    write_series(tmp_path / "runs/b", [halves(renumbered(f, random), 0.125) for f in frames])
    found = load(tmp_path / "runs")
    np.testing.assert_array_equal(*found.values)
    assert not any(given.per_trajectory for given in found.description.inputs)


def test_values_follow_cells_that_are_listed_in_another_order(load, tmp_path):
    meshes = (unstructured(POINTS, np.roll(CELLS, 37 * (t % 3), 0)) for t in range(FRAMES))
    frames = [with_wave(mesh, time, on_cells=True) for time, mesh in enumerate(meshes)]
    assert_is_the_wave(load(write_series(tmp_path / "run", frames)))


@pytest.mark.parametrize("flagged", [True, False])
def test_ghost_cells_are_no_data(load, tmp_path, flagged):
    frames = [halves(with_wave(SQUARE, time, on_cells=True), 0.125) for time in range(FRAMES)]
    if not flagged:
        for piece in (piece for pieces in frames for piece in pieces):
            piece.clear_data()
        frames = [[with_wave(p, time, True) for p in pieces] for time, pieces in enumerate(frames)]
    found = load(write_pvtu(tmp_path / "run", frames))
    assert_is_the_wave(found)
    assert (found.grid.shape, geometry(found)[1]) == ((128,), 1)


def as_multiblock(folder, frames):
    folder.mkdir()
    for step, pieces in enumerate(frames):
        wall = pv.Line((0, 0, 0), (1, 0, 0))
        pv.MultiBlock({"flow": pv.MultiBlock(pieces), "wall": wall}).save(folder / f"s{step}.vtm")
    return folder


def as_pieces_of_one_file(folder, _):
    folder.mkdir()
    for step in range(FRAMES):
        cutter, writer = vtkExtractUnstructuredGridPiece(), vtkXMLUnstructuredGridWriter()
        cutter.SetInputData(with_wave(SQUARE, step))
        writer.SetInputConnection(cutter.GetOutputPort())
        writer.SetNumberOfPieces(3)
        writer.SetFileName(str(folder / f"s{step}.vtu"))
        writer.Write()
    return folder


def as_files_of_ranks(folder, frames):
    write_series(folder, frames).unlink()
    for file in list(folder.iterdir()):
        file.rename(folder / file.name.replace("_", "_rank"))
    return folder


def as_a_file_series(folder, frames):
    write_pvtu(folder, frames)
    listed = [{"name": f"s{step}.pvtu", "time": step} for step in range(FRAMES)]
    (folder / "s.pvtu.series").write_text(json.dumps({"files": listed}))
    return folder


WITH_AN_INDEX = [write_series, write_pvtu, as_multiblock, as_a_file_series]


@pytest.mark.parametrize("write", [*WITH_AN_INDEX, as_pieces_of_one_file, as_files_of_ranks])
def test_a_seam_is_no_wall_and_pieces_are_no_runs(load, tmp_path, write):
    found = load(write(tmp_path / "run", [halves(with_wave(SQUARE, t)) for t in range(FRAMES)]))
    assert_is_the_wave(found)
    assert (found.grid.shape, *geometry(found)[1:]) == ((81,), 1, 32)


@pytest.mark.parametrize("polyhedra", [False, True])
def test_a_seam_through_hexahedra_or_polyhedra(load, tmp_path, polyhedra):
    cube = pv.ImageData(dimensions=(5, 5, 5), spacing=[0.25] * 3).to_hexahedra()
    frames = [halves(with_wave(cube, time), 0.25) for time in range(FRAMES)]
    for pieces in frames if polyhedra else ():
        for rank, piece in enumerate(pieces):
            (converter := vtkConvertToPolyhedra()).SetInputData(piece)
            converter.Update()
            pieces[rank] = pv.wrap(converter.GetOutput())
            pieces[rank].cell_data["vtkGhostType"] = piece.cell_data["vtkGhostType"]
    found = load(write_series(tmp_path / "run", frames))
    assert_is_the_wave(found)
    assert geometry(found)[1:] == (1, 5**3 - 3**3)


def test_a_crack_stays_open_through_pieces_and_renumbering(load, tmp_path):
    """Along y = 0.5, from the left edge to x = 0.25, the upper side is 1 warmer."""
    split, cells = [36, 37], CELLS.copy()
    upper = POINTS[CELLS].mean(1)[:, 1] > 0.5
    for new, node in enumerate(split, 81):
        cells[upper[:, None] & (cells == node)] = new
    mesh, random = unstructured(np.r_[POINTS, POINTS[split]], cells), np.random.default_rng(0)
    frames = [with_wave(mesh, time) for time in range(FRAMES)]
    for frame in frames:
        frame["u"][81:] += 1
    found = load(write_series(tmp_path / "run", [halves(renumbered(f, random)) for f in frames]))
    jumps = found.values[0, :, 0] - [wave(geometry(found)[0], time) for time in range(FRAMES)]
    np.testing.assert_allclose(jumps, np.tile(jumps[0].round(), (FRAMES, 1)), atol=1e-5)
    assert (found.grid.shape, jumps[0].round().sum()) == ((83,), 2)


def test_pieces_of_a_point_cloud(load, tmp_path):
    clouds = [pv.UnstructuredGrid(), pv.UnstructuredGrid()]
    for cloud, points in zip(clouds, (SQUARE.points[:45], SQUARE.points[36:]), strict=True):
        cloud.points = points
    frames = [[with_wave(cloud, time) for cloud in clouds] for time in range(FRAMES)]
    assert_is_the_wave(found := load(write_series(tmp_path / "run", frames)))
    assert found.grid.shape == (81,)


def test_a_moving_mesh_is_refused(refusal, tmp_path):
    frames = [with_wave(SQUARE.translate((1e-3 * (t > 2), 0, 0)), t) for t in range(FRAMES)]
    assert "mesh at time 1.5 is not the first" in refusal(write_series(tmp_path / "run", frames))


def test_vtkhdf_with_a_file_for_each_time(load, tmp_path):
    (folder := tmp_path / "run").mkdir()
    for time in range(FRAMES):
        pv.PartitionedDataSet(halves(with_wave(SQUARE, time))).save(folder / f"s_{time}.vtkhdf")
    assert_is_the_wave(found := load(folder))
    assert geometry(found)[1:] == (1, 32)


def test_vtkhdf_with_all_times(load, tmp_path):
    with h5py.File(tmp_path / "run.hdf", "w") as file:
        root, zeros = file.create_group("VTKHDF"), np.zeros(FRAMES, int)
        root.attrs.update(Version=[2, 0], Type=np.bytes_("UnstructuredGrid"))
        arrays = {"Points": SQUARE.points, "Types": SQUARE.celltypes, "Connectivity": CELLS.ravel()}
        arrays |= {"Offsets": 3 * np.arange(129), "NumberOfConnectivityIds": [CELLS.size]}
        arrays |= {"NumberOfPoints": [81], "NumberOfCells": [128]}
        arrays["PointData/u"] = wave(POINTS, np.arange(FRAMES)[:, None]).ravel()
        arrays |= {
            f"Steps/{of}Offsets": zeros for of in ("Part", "Point", "Cell", "ConnectivityId")
        }
        arrays |= {"Steps/Values": np.arange(FRAMES) / 4, "Steps/NumberOfParts": zeros + 1}
        root.update(arrays | {"Steps/PointDataOffsets/u": 81 * np.arange(FRAMES)})
        root["Steps"].attrs["NSteps"] = FRAMES
    assert_is_the_wave(found := load(tmp_path / "run.hdf"))
    assert found.description.dt == 0.25


def write_dedalus(file, parts):
    """Each of two ranks has half of x, and `file` has the virtual whole."""
    x, times = np.arange(8) / 8, np.arange(FRAMES)
    values = wave(np.c_[x, 0 * x], times[:, None])
    layout = h5py.VirtualLayout(values.shape, float)
    for rank, half in enumerate((slice(4), slice(4, 8))):
        name = f"{parts}/{file.stem}_p{rank}.h5"
        (file.parent / name).parent.mkdir(parents=True, exist_ok=True)
        with h5py.File(file.parent / name, "w") as part:
            part["tasks/u"] = values[:, half]
        layout[:, half] = h5py.VirtualSource(name, "tasks/u", (FRAMES, 4))
    with h5py.File(file, "w") as whole:
        u = whole.create_group("tasks").create_virtual_dataset("u", layout)
        scales = (("t", "sim_time", times), ("x", "x_hash_1", x))
        for dim, (label, name, scale) in zip(u.dims, scales, strict=True):
            whole[f"scales/{name}"], dim.label = scale * 1.0, label
            whole[f"scales/{name}"].make_scale(name.partition("_hash")[0])
            dim.attach_scale(whole[f"scales/{name}"])
    return values


@pytest.mark.parametrize("parts", ["snapshots_s1", "."])
def test_dedalus_under_mpi(load, refusal, tmp_path, parts):
    (folder := tmp_path / "snapshots").mkdir()
    values = write_dedalus(file := folder / "snapshots_s1.h5", parts)
    np.testing.assert_allclose(load(folder).values[:, :, 0], [values], rtol=1e-6)
    before = fingerprint(file)
    with h5py.File(part := folder / parts / "snapshots_s1_p1.h5", "r+") as changed:
        del changed["tasks/u"]
    assert fingerprint(file)["sha256"] != before["sha256"]
    assert "snapshots_s1_p1.h5 lacks" in refusal(file)
    part.unlink()
    assert "missing" in refusal(file)


def test_a_virtual_dataset_never_draws_on_a_file_outside_its_folder(refusal, tmp_path):
    (tmp_path / "inner").mkdir()
    for parts in ("..", tmp_path):
        write_dedalus(tmp_path / "inner/u.h5", parts)
        assert "not beside or below" in refusal(tmp_path / "inner/u.h5")
