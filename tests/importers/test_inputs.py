import h5py
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import pdeloom
from pdeloom.importers.api import AuditWarning
from tests.files import STX, TIMES, TX, X, advected, netcdf, ocean, study


def kinds(got):
    return {given.name: given.kind for given in got.description.inputs}


def stacked(dataset, name):
    return np.array([inputs[name] for inputs in dataset.inputs()])


@pytest.fixture
def studied(load, tmp_path):
    (given := study()).to_netcdf(tmp_path / "study.nc")
    return given, load(tmp_path / "study.nc", "--inputs", "wind")


def test_each_input_is_known_by_its_axes_and_keeps_its_values(studied):
    given, got = studied
    assert got.description.field_names == ("u",)
    assert kinds(got) == {
        "kappa": "parameter",
        "depth": "static field",
        "q": "control",
        "wind": "forcing field",
    }
    assert_array_equal(got.values[:, :, 0], given.u.astype("f4"))
    assert_array_equal(stacked(got.dataset, "kappa"), given.kappa)
    assert_array_equal(stacked(got.dataset, "q"), given.q.astype("f4"))
    assert_array_equal(
        stacked(got.dataset, "wind"), given.wind.where(given.u.notnull()).astype("f4")
    )
    train = given.isel(sample=got.members("train"))
    statistics = got.source.statistics
    assert statistics.std[0] == pytest.approx(train.u.std().item(), rel=1e-6)
    assert statistics.change[0] == pytest.approx(np.sqrt((train.u.diff("time") ** 2).mean()).item())
    wet = train.depth.where(train.u[:, 0].notnull())
    assert statistics.inputs["depth"].std == pytest.approx(wet.std().item(), rel=1e-6)


def test_inputs_and_masks_survive_the_wells_layout(cli, load, studied, tmp_path):
    cli.json("export", studied[1].result["uri"], "--out", tmp_path / "well")
    again = load(tmp_path / "well")
    assert kinds(again) == kinds(studied[1])
    for split in ("train", "test"):
        ours, theirs = (one.dataset for one in (studied[1], again))
        assert_array_equal(*(np.stack(d.trajectories(split=split)) for d in (ours, theirs)))
        for before, after in zip(ours.inputs(split=split), theirs.inputs(split=split), strict=True):
            for name, values in before.items():
                assert_allclose(after[name], values, rtol=1e-6)


def test_the_wells_loader_reads_exported_inputs(cli, load, tmp_path):
    well = pytest.importorskip("the_well.data")
    given = study().drop_vars("wind").fillna(0).expand_dims(y=3, axis=-1).copy()
    given[["kappa", "q"]] = study()[["kappa", "q"]]
    given.to_netcdf(tmp_path / "study.nc")
    got = load(tmp_path / "study.nc", "--boundary", "wall")
    cli.json("export", got.result["uri"], "--out", tmp_path / "well")
    theirs = well.WellDataset(path=str(tmp_path / "well"), well_split_name="train")[0]
    ours = got.dataset.inputs(split="train")[0]
    assert_array_equal(theirs["constant_fields"][..., 0], ours["depth"])
    assert theirs["constant_scalars"].item() == pytest.approx(ours["kappa"])
    assert theirs["input_scalars"].item() == ours["q"][0]


def test_an_input_is_stored_once_along_what_it_does_not_vary_over(load, tmp_path):
    depth = np.broadcast_to(1 + X, (10, 12, 16))
    variables = {"u": (STX, advected(10)), "depth": (STX, depth), "nu": ("sample", [0.5] * 10)}
    got = load(netcdf(tmp_path / "a.nc", variables), "--inputs", "depth")
    (shard,) = got.source.inputs["depth"].shards
    assert (kinds(got), shard.trajectories, shard.frames) == ({"depth": "static field"}, 1, 1)
    assert_array_equal(stacked(got.dataset, "depth"), depth[:, 0])
    assert got.description.coefficients == {"nu": 0.5}
    assert "--inputs depth" in load(tmp_path / "a.nc").result["findings"][0]["message"]


def test_a_coefficient_that_differs_between_files_is_a_parameter(load, tmp_path):
    for seed, nu in enumerate([0.001, 0.01, 0.1]):
        with h5py.File(tmp_path / f"1D_Burgers_Sols_Nu{nu}.hdf5", "w") as file:
            file["tensor"], file["x-coordinate"] = advected(2, seed=seed), X + 1 / 32
            file["t-coordinate"] = np.arange(13) / 10
            file.attrs.update(Nu=nu, seed=seed)
    got = load(*sorted(tmp_path.glob("*.hdf5")))
    assert kinds(got) == {"Nu": "parameter"}
    assert_array_equal(stacked(got.dataset, "Nu"), np.repeat([0.001, 0.01, 0.1], 2))
    assert "Left out: seed" in got.notes


def test_pdebenchs_incompressible_flow(load, tmp_path):
    random = np.random.default_rng(0)
    velocity, particles = (random.normal(size=(4, 7, 6, 5, n)).astype("f4") for n in (2, 1))
    force = random.normal(size=(4, 6, 5, 2)).astype("f4")
    with h5py.File(path := tmp_path / "ns_incom_inhom_2d_512-0.h5", "w") as file:
        file.update(velocity=velocity, particles=particles, force=force)
        file["t"] = np.tile(np.arange(7, dtype="f4") * 0.005, (4, 1))
        file.attrs["config"] = "NU: 0.01\ndomain_size: [1, 2]\nvelocity_extrapolation: ZERO\n"
    got = load(path)
    assert_array_equal(got.values, np.moveaxis(np.concatenate([velocity, particles], -1), -1, 2))
    assert_array_equal(stacked(got.dataset, "force_y"), force[..., 1])
    assert got.description.components("velocity") == [0, 1]
    assert (got.description.dt, got.description.coefficients) == (0.005, {"viscosity": 0.01})
    assert (got.grid.domain, got.grid.boundary) == (((0, 1), (0, 2)), ("wall", "wall"))


def test_the_wells_obstacles_are_a_static_field(cli, load, tmp_path):
    plain = pdeloom.import_data(
        np.random.default_rng(0).normal(size=(3, 4, 6, 5)), tmp_path / "d", axes="sample,time,x,y"
    )
    cli.json("export", plain.root, "--out", tmp_path / "well")
    obstacle = np.arange(30).reshape(6, 5) % 7 == 0
    with h5py.File(path := tmp_path / "well/data/train/pdeloom_0000.hdf5", "r+") as file:
        group = file.create_group("boundary_conditions/maze")
        group.attrs.update(
            bc_type="WALL", associated_dims=["x", "y"], sample_varying=False, time_varying=False
        )
        group["mask"] = obstacle
    assert_array_equal(load(path).dataset.inputs()[0]["maze_mask"], obstacle)


def test_comsols_sweep_is_a_parameter_and_its_hole_a_mask(load, tmp_path):
    x, y = (axis.ravel() for axis in np.meshgrid(np.arange(5.0), np.arange(4.0)))
    pairs = [(t, k) for k in (0.1, 0.2, 0.4) for t in np.arange(8) / 10]
    values = np.array([np.exp(-k * t) * np.sin(x + 2 * y + 1) for t, k in pairs]).T
    values[(x == 2) & (y == 1)] = np.nan
    head = "Dimension: 2\nx y " + " ".join(f"T (K) @ t={t:g}, k={k:g}" for t, k in pairs)
    np.savetxt(tmp_path / "a.txt", np.c_[x, y, values], header=head, comments="% ")
    got = load(tmp_path / "a.txt")
    assert_array_equal(stacked(got.dataset, "k"), [0.1, 0.2, 0.4])
    assert np.argwhere(np.isnan(got.values).all((0, 1, 2))).tolist() == [[2, 1]]
    assert (got.description.fields[0].units, got.kinds) == ("K", set())
    text = (tmp_path / "a.txt").read_text()
    (tmp_path / "windows.txt").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load(tmp_path / "windows.txt", "--name", "a").dataset.digest == got.dataset.digest


def test_an_array_without_named_axes_is_named_and_can_be_brought_in(load, refusal, tmp_path):
    c, square = np.linspace(1, 2, 12), np.arange(144.0).reshape(12, 12)
    np.savez(path := tmp_path / "a.npz", u=advected(12), c=c, q=square, depth=1 + X)
    flags = [path, "--key", "u", "--axes", "sample,time,x"]
    assert "Left out: 'c' (12,), 'q' (12, 12), 'depth' (16,)" in load(*flags).notes
    assert "--input-axes c=sample or time" in refusal(*flags, "--inputs", "c")
    assert "no 'deep'" in refusal(*flags, "--inputs", "deep")
    got = load(
        *flags, "--inputs", "depth", "--input-axes", "c=sample", "--input-axes", "q=time,sample"
    )
    assert_array_equal(stacked(got.dataset, "c"), c)
    assert_array_equal(stacked(got.dataset, "q"), square.T)
    assert kinds(got)["depth"] == "static field"
    with pytest.warns(AuditWarning, match="Left out: 'c'"):
        pdeloom.import_data({"u": advected(12), "c": c}, tmp_path / "b", axes="sample,time,x")


def test_ignore_and_key_leave_inputs_out(load, studied, tmp_path):
    assert set(kinds(load(tmp_path / "study.nc", "--ignore", "q,wind"))) == {"kappa", "depth"}
    got = load(tmp_path / "study.nc", "--key", "u")
    assert not kinds(got)
    assert "--inputs kappa" in got.notes


def test_an_input_that_is_not_finite_where_there_are_data_is_refused(refusal, tmp_path):
    given = study()
    given.depth[4, 0] = np.nan
    given.to_netcdf(tmp_path / "a.nc")
    assert "'depth' is not finite in trajectory 4" in refusal(tmp_path / "a.nc")


@pytest.mark.parametrize("fill", [0, -9999.9, 9.96921e36])
def test_whatever_fills_the_land_gives_the_same_dataset(load, tmp_path, fill):
    ocean().to_netcdf(tmp_path / "nan.nc")
    ocean().fillna(fill).to_netcdf(tmp_path / "filled.nc")
    flags = ["--mask-value", fill] if fill < 1e36 else []
    masked = load(tmp_path / "filled.nc", "--name", "nan", *flags)
    assert masked.dataset.digest == load(tmp_path / "nan.nc").dataset.digest
    assert np.isnan(masked.values).mean() == ocean().u.isnull().mean()
    if flags:
        finding, *_ = load(tmp_path / "filled.nc").result["findings"]
        assert f"--mask-value {float(fill)}" in finding["message"]


def test_cells_that_are_nan_in_some_frames_are_no_mask(refusal, tmp_path):
    u = advected(3)
    u[1, :4, 5] = np.nan
    message = refusal(netcdf(tmp_path / "a.nc", {"u": (STX, u)}))
    assert "trajectory 1, frame 0" in message
    assert "no mask" in message


def test_coordinates_of_two_axes_are_no_fields(load, tmp_path):
    east, north = np.meshgrid(4e5 * X, 1e4 * np.arange(3))
    values, grid = np.repeat(advected()[0][:, None], 3, 1), ("y", "x")
    coordinates = {"time": TIMES, "nav_lon": (grid, east), "nav_lat": (grid, north)}
    xr.Dataset({"P": (("time", *grid), values)}, coordinates).to_netcdf(tmp_path / "a.nc")
    got = load(tmp_path / "a.nc")
    assert (got.description.field_names, kinds(got)) == (("P",), {})
    assert_allclose(got.positions(0), east[0])


def test_a_small_signal_on_a_large_level_survives(load, tmp_path):
    signal = 0.01 * advected(20)
    got = load(netcdf(tmp_path / "a.nc", {"p": (STX, 101325 + signal)}))
    assert_allclose(got.values[:, :, 0] - 101325, signal, atol=1e-8)
    assert (got.kinds, got.grid.shape) == (set(), (16,))
    assert got.source.statistics.std[0] == pytest.approx(signal[got.members("train")].std(), 1e-5)
    rounded = load(netcdf(tmp_path / "b.nc", {"p": (STX, np.float32(101325 + signal))}))
    assert "at its precision" in rounded.notes


def test_an_imaginary_part_that_is_noise_is_no_field(load, tmp_path):
    u = advected()[0] + 1e-9j * advected(seed=1)[0]
    np.savez(tmp_path / "a.npz", u=u, t=TIMES, x=X)
    got = load(tmp_path / "a.npz")
    assert got.description.field_names == ("u",)
    assert "imaginary part" in got.notes
    assert len(load(tmp_path / "a.npz", "--only", "u_real,u_imag").description.fields) == 2


def test_a_parameter_may_label_the_samples(load, tmp_path):
    path = netcdf(
        tmp_path / "a.nc",
        {"u": (STX, advected(4)), "e": (TX, advected()[0])},
        Re=("sample", [1, 2, 3, 4]),
        sample=[7, 8, 9, 10],
    )
    assert kinds(load(path)) == {"Re": "parameter"}
