"""Plain arrays on a mesh, as MeshGraphNets' datasets and solvers' scripts save them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial import Delaunay

POINTS = np.stack(np.meshgrid(*[np.linspace(0, 1, 5)] * 2), -1).reshape(-1, 2)
CELLS = Delaunay(POINTS).simplices
VALUES = np.random.default_rng(0).normal(size=(3, 8, 32, 2)).astype("f4")
MESH = ("--points", "mesh_pos", "--cells", "cells")


@pytest.mark.parametrize("leading", [(8,), (3, 8)])
def test_a_mesh_that_is_saved_with_every_frame_is_one_mesh(load, refusal, tmp_path, leading):
    velocity = VALUES[:, :, :25] if len(leading) > 1 else VALUES[0, :, :25]
    again = {"mesh_pos": POINTS, "cells": CELLS, "node_type": 4 * (POINTS[:, :1] == 0)}
    again = {name: np.tile(values, (*leading, 1, 1)) for name, values in again.items()}
    np.savez(
        path := tmp_path / "a.npz", velocity=velocity, pressure=velocity[..., :1] ** 2, **again
    )
    axes = "sample," * (len(leading) > 1) + "time,point,field"
    flags = ("--key", "velocity,pressure", "--axes", axes, *MESH, "--inputs", "node_type")
    got = load(path, *flags)
    assert [mesh.points for mesh in got.source.meshes] == [25]
    assert_array_equal(got.values[0, :, :2], VALUES[0, :, :25].swapaxes(1, 2))
    assert got.description.inputs[0].kind == "static field"
    again["mesh_pos"][..., 5, :, :] += 0.01
    np.savez(path, velocity=velocity, pressure=velocity[..., :1], **again)
    assert "its mesh moves" in refusal(path, *flags)


def test_values_on_cells(load, tmp_path):
    np.savez(tmp_path / "a.npz", u=VALUES[0, ..., 0], mesh_pos=POINTS, cells=CELLS)
    got = load(tmp_path / "a.npz", "--axes", "time,point", *MESH)
    assert_array_equal(got.values[0, :, 0], VALUES[0, ..., 0])
    assert_allclose(got.dataset.inputs()[0]["point_x"], POINTS[CELLS].mean(1)[:, 0], atol=1e-6)
