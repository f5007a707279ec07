"""The Well's layout, against that project's own writer and loader."""

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pdeloom.data.writer import write_arrays
from pdeloom.fields.description import Description, Field, Grid
from tests.importers.layouts import TIMES, XS, YS, N, T, X, Y, coded, write_hdf5

WHY = "the_well is not installed: pip install --no-deps the_well"


def test_a_file_from_the_wells_writer_reads_as_its_loader_reads_it(load, tmp_path):
    well = pytest.importorskip("the_well.data", reason=WHY)
    from the_well.utils.dummy_data import write_dummy_data

    (tmp_path / "well").mkdir()
    write_dummy_data(path := tmp_path / "well" / "dummy.hdf5")
    # The writer's grid is square and its values random. Its structure stays; its arrays change.
    truth = coded(3)
    arrays = {
        "t0_fields/constant_field": truth[:, 0, 0],
        "t1_fields/field": np.moveaxis(truth[:, :, 1:], 2, -1),
        "scalars/time_varying_scalar": TIMES,
    }
    arrays |= {f"dimensions/{k}": v for k, v in {"time": TIMES, "x": XS, "y": YS}.items()}
    with h5py.File(path, "r+") as file:
        file.attrs["n_trajectories"] = N
        for name, values in arrays.items():
            attrs = dict(file.pop(name).attrs)
            file.create_dataset(name, data=values).attrs.update(attrs)
    got = load(path)
    theirs = well.WellDataset(path=str(tmp_path / "well"), n_steps_input=T - 1)[2]
    channels_last = np.moveaxis(got.values[2], 1, -1)
    inputs = got.dataset.inputs()[2]
    assert_array_equal(channels_last[:-1], theirs["input_fields"])
    assert_array_equal(inputs["constant_field"][..., None], theirs["constant_fields"])
    assert_array_equal(inputs["time_varying_scalar"], np.float32(TIMES))
    assert_array_equal(got.values, truth[:, :, 1:])
    assert got.description.field_names == ("field_x", "field_y")
    assert got.description.coefficients == {"a": 0.25, "b": 0.75}
    assert (got.description.name, got.grid.boundary) == ("dummy_dataset", ("periodic",) * 2)


@pytest.mark.parametrize("flat_axis", [(), (1,)], ids=["absent", "length-1"])
def test_tensors_fields_flat_along_an_axis_and_chebyshev_nodes(load, tmp_path, flat_axis):
    truth, nodes = coded(5), -np.cos(np.pi * np.arange(Y) / (Y - 1))
    truth[:, :, 0] = truth[0, :, 0, :, :1]
    arrays = {
        "t0_fields/wind": truth[0, :, 0, :, 0].reshape(T, X, *flat_axis),
        "t2_fields/C": np.moveaxis(truth[:, :, 1:], 2, -1).reshape(N, T, X, Y, 2, 2),
        "dimensions/time": np.tile(TIMES, (N, 1)),
        "dimensions/x": XS,
        "dimensions/y": nodes,
    }
    attrs = {
        "dimensions": {"spatial_dims": ["x", "y"]},
        "t0_fields": {"field_names": ["wind"]},
        "t1_fields": {"field_names": []},
        "t2_fields": {"field_names": ["C"]},
        "t0_fields/wind": {"sample_varying": False, "dim_varying": [True, False]},
        "boundary_conditions/floor": {"bc_type": "wall", "associated_dims": ["y"]},
    }
    got = load(write_hdf5(tmp_path / "convection.h5", arrays, attrs))
    assert_array_equal(got.values, truth)
    assert got.description.field_names == ("wind", "C_xx", "C_xy", "C_yx", "C_yy")
    assert_array_equal(got.positions(1), nodes)
    assert got.grid.boundary == ("unknown", "wall")


def flow(name="flow"):
    fields = (
        Field(name="on", offset=(0.5, 0.5)),
        Field(name="u", offset=(1, 0.5), vector="velocity"),
        Field(name="v", offset=(0.5, 1), vector="velocity"),
    )
    grid = Grid(shape=(X, Y), domain=((0, 1), (-1, 1)), boundary=("periodic", "wall"))
    description = Description(
        name=name, grid=grid, fields=fields, dt=0.25, coefficients={"nu": 1e-5}
    )
    values = 1e-9 * coded(3, samples=6)
    return description, {"train": values[:3], "validation": values[3:4], "test": values[4:]}


def test_the_wells_loader_reads_our_export(cli, tmp_path):
    well = pytest.importorskip("the_well.data", reason=WHY)
    from the_well.data.normalization import ZScoreNormalization

    description, splits = flow()
    write_arrays(tmp_path / "ours", [(description, splits)])
    cli.json("export", tmp_path / "ours", "--out", tmp_path / "well")
    settings = {"path": str(tmp_path / "well"), "n_steps_input": T - 1}
    sample = well.WellDataset(well_split_name="test", **settings)[1]
    assert_array_equal(sample["input_fields"], np.moveaxis(splits["test"][1, :-1], 1, -1))
    assert_allclose(sample["space_grid"][2, 3], [XS[2], YS[3]], rtol=1e-6)
    assert_allclose(sample["constant_scalars"], [1e-5], rtol=1e-6)
    assert_allclose(sample["input_time_grid"], TIMES[:-1])
    assert sample["boundary_conditions"].tolist() == [[2, 2], [0, 0]]
    scaled = {"use_normalization": True, "normalization_type": ZScoreNormalization}
    norm = well.WellDataset(well_split_name="valid", **scaled, **settings).norm
    assert_allclose(norm.means["velocity"], splits["train"].mean((0, 1, 3, 4))[1:], rtol=1e-5)
    assert_allclose(norm.means_delta["on"], 1e-6, rtol=1e-5)


def test_an_export_imports_back_the_same_and_names_never_become_paths(cli, load, tmp_path):
    description, splits = flow("../$x$/[b]")
    write_arrays(tmp_path / "ours", [(description, splits), flow()])
    folders = cli.json("export", tmp_path / "ours", "--out", tmp_path / "well")["sources"]
    assert folders[description.name] == str(tmp_path / "well" / "_x_b_")
    got = load(folders[description.name])
    assert got.description == description
    for split, values in splits.items():
        assert_array_equal(np.stack(got.dataset.trajectories(split=split)), values)
    assert "already" in cli.refusal("export", tmp_path / "ours", "--out", tmp_path / "well")
