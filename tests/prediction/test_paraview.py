"""What VTK reads back from a predicted .pvd."""

import resource
import signal
from contextlib import contextmanager

import numpy as np
import pytest
import pyvista

from pdeloom.base.outputs import Outputs
from pdeloom.base.storage import Location
from pdeloom.fields.description import Grid, PointSet
from pdeloom.fields.mesh import Mesh
from pdeloom.prediction.forecast import Forecast
from pdeloom.prediction.paraview import write_series
from tests.domains.support import scattered
from tests.evaluation.models import saved, untrained
from tests.support import describe, waves

POINTS, CELLS = scattered(12)


def written(folder, vectors, mesh=None):
    """A frame of fields, given as {name: its vector}, and what VTK makes of it."""
    source = describe("a", (12,) if mesh else (4, 3), tuple(vectors))
    source = source.replace(fields=[f.replace(vector=vectors[f.name]) for f in source.fields])
    if mesh:
        grid = Grid.of_points(12, PointSet(extent=[(0, 1), (0, 1)]))
        inputs = [{"name": name, "offset": [0.5]} for name in grid.geometry]
        source = source.replace(grid=grid, inputs=inputs)
    frame = np.random.default_rng(0).normal(size=source.frame_shape).astype("f4")
    forecast = Forecast(source, np.ones(1), iter([frame]), {}, [], mesh=mesh)
    write_series(forecast, Location.of(folder / "R&D.pvd"), Outputs())
    return [values.ravel("F") for values in frame], pyvista.read(folder / "R&D.pvd")[0]


@pytest.mark.parametrize("mesh", [None, Mesh.of(POINTS, CELLS)])
def test_a_field_reads_back_by_its_name(tmp_path, mesh):
    names = ["R&D", "c<0.5", 'the "θ" > 0', "a&amp;b"]
    frame, shown = written(tmp_path, dict.fromkeys(names), mesh)
    np.testing.assert_array_equal([shown[name] for name in names], frame)


@pytest.mark.parametrize("normal", [2, 1])
def test_a_vector_of_two_has_three_components_and_lies_in_its_plane(tmp_path, normal):
    mesh = Mesh.of(np.insert(POINTS, normal, 0, 1), CELLS)
    frame, shown = written(tmp_path, {"U_x": "U", f"U_{'yz'[2 - normal]}": "U"}, mesh)
    assert shown.array_names == ["U"]
    np.testing.assert_array_equal(shown["U"].T, np.insert(frame, normal, 0, 0))


def test_arrays_keep_the_names_that_their_file_had(tmp_path):
    _, shown = written(tmp_path, {"velocity_x": None, "velocity_y": None})
    assert shown.array_names == ["velocity_x", "velocity_y"]
    frame, shown = written(tmp_path, {"u": "wind", "v": "wind"})
    assert shown.array_names == ["u", "v", "wind"]
    np.testing.assert_array_equal(shown["wind"].T, [*frame, np.zeros(12)])


@contextmanager
def files_of_at_most(size):
    """Writing past it fails, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_full_disk_leaves_no_output_and_keeps_an_earlier_one(cli, tmp_path):
    source = describe("a", (64, 64))
    model = saved(untrained([source]), tmp_path / "model")
    np.save(tmp_path / "u.npy", waves(source, 1)[0])
    (out := tmp_path / "out").mkdir()
    words = ["predict", model, "--input", tmp_path / "u.npy", "--out", out / "u.pvd", "--steps"]

    def after_a_failure():
        with files_of_at_most(8000):
            done = cli.run(*words, 3)
        assert (done.returncode, "could not be written" in done.stderr) == (1, True)
        return contents()

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in out.rglob("*")}

    assert after_a_failure() == {}
    cli.json(*words, 2)
    earlier = contents()
    assert (len(earlier), after_a_failure()) == (4, earlier)
