"""A component that is round-off beside its vector's others is no field."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from tests.files import advected

DIMS = ("sample", "time", "x", "y")


def plane(seed):
    return advected(4, seed=seed)[..., None] * np.linspace(1, 2, 5)


def noise(size=1e-17):
    return size * np.random.default_rng(0).normal(size=plane(0).shape)


@pytest.mark.parametrize("third", [noise(), noise(0)], ids=["noise", "zero"])
def test_a_plane_flow_on_a_mesh_is_a_vector_of_two(load, tmp_path, third):
    points = np.random.default_rng(0).uniform(size=(80, 2))
    u = np.stack([plane(0), plane(1), third], -1)[0].reshape(12, 80, 3)
    np.savez(tmp_path / "a.npz", U=u, t=np.arange(12.0), points=points)
    flags = ("--key", "U", "--axes", "time,point,field")
    got = load(tmp_path / "a.npz", *flags) if third.any() else None
    pv = pytest.importorskip("pyvista")
    rows = []
    for frame, values in enumerate(u):
        mesh = pv.PolyData(np.c_[points, np.zeros(80)]).delaunay_2d().cast_to_unstructured_grid()
        mesh["U"] = values
        mesh.save(tmp_path / f"{frame}.vtu")
        rows.append(f'<DataSet timestep="{frame}" file="{frame}.vtu"/>')
    collection = f'<VTKFile type="Collection"><Collection>{"".join(rows)}</Collection></VTKFile>'
    (tmp_path / "run.pvd").write_text(collection)
    for one in filter(None, (got, load(tmp_path / "run.pvd"))):
        assert one.description.components("U") == [0, 1]
        assert_array_equal(one.values[0], np.float32(u[..., :2]).swapaxes(1, 2))


@pytest.mark.parametrize("names", ["u v w", "B_x B_y B_z", "Vx Vy Vz"])
@pytest.mark.parametrize(("kind", "size"), [("f8", 1e-15), ("f4", 3e-8), ("f4", 0)])
def test_components_in_arrays_of_their_own(load, tmp_path, names, kind, size):
    parts = dict(zip(names.split(), (plane(0), plane(1), noise(size)), strict=True))
    xr.Dataset({k: (DIMS, v.astype(kind)) for k, v in parts.items()}).to_netcdf(tmp_path / "a.nc")
    got = load(tmp_path / "a.nc")
    assert got.description.field_names == tuple(names.split()[:2])
    assert "round-off" in got.notes
    assert len(load(tmp_path / "a.nc", "--only", ",".join(parts)).description.fields) == 3


def test_a_small_signal_is_no_round_off(load, tmp_path):
    (tmp_path / "runs").mkdir()
    for number, w in enumerate((noise(), 1e-6 * plane(2))):
        parts = {"u": plane(number), "v": plane(number + 5), "w": w}
        xr.Dataset({k: (DIMS, v) for k, v in parts.items()}).to_netcdf(
            tmp_path / f"runs/{number}.nc"
        )
    assert load(tmp_path / "runs").description.field_names == ("u", "v", "w")
    # A pressure, a temperature and a trace gas.
    channels = np.stack([1e5 + 1e3 * plane(0), 280 + plane(1), 1e-13 * (9 + plane(2))], -1)
    np.save(tmp_path / "a.npy", channels)
    assert len(load(tmp_path / "a.npy", "--axes", "sample,time,x,y,field").description.fields) == 3
