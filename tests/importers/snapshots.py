"""Small meshes with known values, and the files that solvers would write of them."""

from collections import defaultdict

import numpy as np
import pytest
import pyvista as pv

from pdeloom.importers.containers.snapshot_arrays import Converter
from pdeloom.importers.snapshots import worker

FRAMES = 6


@pytest.fixture(autouse=True, scope="module")
def vtk_in_this_process():
    """Starting its own process would be most of each test's time. test_meshes.py does that."""
    known = defaultdict(worker.KnownMeshes)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Converter, "_ask", lambda own, line: worker.answer(line, known[own]))
        yield


def wave(places, time):
    return 5 + np.sin(
        3 * places[..., 0] + 2 * places[..., 1] - places[..., 2:].sum(-1) - 0.3 * time
    )


def triangles(n=9):
    """The unit square: n * n nodes, of which 4 * (n - 1) lie on its edge, and their triangles."""
    x, y = (a.ravel() for a in np.meshgrid(np.linspace(0, 1, n), np.linspace(0, 1, n)))
    c = (np.arange(n - 1)[:, None] * n + np.arange(n - 1)).ravel()
    return np.c_[x, y], np.r_[np.c_[c, c + 1, c + n + 1], np.c_[c, c + n + 1, c + n]]


def unstructured(points, cells, kind=pv.CellType.TRIANGLE):
    return pv.UnstructuredGrid({kind: cells}, np.pad(points, [(0, 0), (0, 3 - points.shape[1])]))


def with_wave(mesh, time, on_cells=False):
    mesh = mesh.copy()
    if on_cells:
        mesh.cell_data["u"] = wave(mesh.cell_centers().points, time)
    else:
        mesh.point_data["u"] = wave(mesh.points, time)
    return mesh


def write_series(folder, frames, ending="vtu"):
    """Each frame is a dataset or a list of pieces, and they lie half a unit of time apart."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for step, pieces in enumerate(frames):
        for rank, piece in enumerate(pieces if isinstance(pieces, list) else [pieces]):
            piece.save(folder / (name := f"s{step}_{rank}.{ending}"))
            rows.append(f'<DataSet timestep="{step / 2}" part="{rank}" file="{name}"/>')
    (folder / "run.pvd").write_text(
        f'<VTKFile type="Collection"><Collection>{"".join(rows)}</Collection></VTKFile>'
    )
    return folder / "run.pvd"


def geometry(found, trajectory=0):
    """The places of an imported mesh's values, its size, and how many lie on its boundary."""
    inputs = found.dataset.inputs()[trajectory]
    places = np.stack([inputs[f"point_{a}"] for a in "xyz" if f"point_{a}" in inputs], -1)
    return places, round(float(inputs["point_weight"].sum()), 5), inputs["point_boundary"].sum()


def assert_is_the_wave(found, field=0):
    """Whatever the order of its points, each has its own value at each time."""
    if found.grid.mesh:
        places = geometry(found)[0]
    else:
        lines = (found.positions(axis) for axis in range(found.grid.ndim))
        places = np.stack(np.meshgrid(*lines, indexing="ij"), -1)
    expected = [wave(places, time) for time in range(FRAMES)]
    np.testing.assert_allclose(found.values[:, :, field], [expected], atol=1e-5)


POINTS, CELLS = triangles()
SQUARE = unstructured(POINTS, CELLS)
