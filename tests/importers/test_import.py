"""What an import does whatever the format: flags, splits, safety and bounded reading."""

import hashlib
import math
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.image import imread
from numpy.testing import assert_allclose, assert_array_equal

import pdeloom
from pdeloom.base.storage import Location
from pdeloom.data.audit.scan import Scan
from pdeloom.importers.api import AuditWarning
from pdeloom.importers.arrays import Array, Container
from pdeloom.importers.options import ImportOptions
from pdeloom.importers.streaming import blocks, staging
from pdeloom.importers.streaming.source_files import SourceFiles, read_input
from pdeloom.importers.writing import direct_io, storing
from tests.importers.layouts import TIMES, XS, YS, coded, waves, write_hdf5, write_mat73

AXES = ("--axes", "sample,time,x")


@pytest.fixture
def saved(tmp_path):
    def save(values, name="u.npz", **others):
        np.savez(tmp_path / name, u=values, **others)
        return tmp_path / name

    return save


def test_a_test_file_is_the_test_split_and_validation_comes_from_train(load, saved):
    train, test = saved(waves(20), "a.npz"), saved(waves(5, seed=1), "b.npz")
    got = load(train, "--test", test, *AXES)
    assert_array_equal(got.values[:, :, 0], np.concatenate([waves(20), waves(5, seed=1)]))
    assert got.members("test") == [20, 21, 22, 23, 24]
    assert sorted(got.members("train") + got.members("validation")) == list(range(20))
    assert got.members("validation")
    assert_allclose(got.source.statistics.std, waves(20)[got.members("train")].std(), rtol=1e-5)
    assert got.source.origin["files"] == [
        {
            "location": str(p),
            "bytes": p.stat().st_size,
            "sha256": hashlib.sha256(p.read_bytes()).hexdigest(),
        }
        for p in (train, test)
    ]


def test_a_folder_is_read_in_natural_order_whatever_the_lengths(load, tmp_path):
    folder = tmp_path / "été [2]"
    folder.mkdir()
    (folder / "README.txt").write_text("Not data.")
    runs = {number: waves(1, frames=8 + number, seed=number)[0] for number in (1, 2, 10)}
    for number, run in runs.items():
        np.save(folder / f"run{number}.npy", run)
    got = load(folder, "--axes", "time,x")
    assert got.description.name == "été [2]"
    for stored, run in zip(got.dataset.trajectories(), runs.values(), strict=True):
        assert_array_equal(stored[:, 0], run)


def test_a_single_trajectory_is_split_in_time_and_says_so(load, saved):
    got = load(saved(waves(1, frames=40)), *AXES)
    parts = [got.dataset.trajectories(split=name)[0] for name in ("train", "validation", "test")]
    assert_array_equal(np.concatenate(parts), got.values[0])
    assert "split in time" in got.notes
    assert not got.kinds


def test_duplicates_stay_on_one_side_but_a_test_file_can_leak(load, saved):
    doubled = np.tile(waves(10), (3, 1, 1))
    assert load(saved(doubled), *AXES).kinds == {"duplicate"}
    assert load(saved(waves(10)), "--test", saved(waves(10)[3:4], "b.npz"), *AXES).kinds == {
        "leakage"
    }


cuts = st.builds(slice, st.integers(0, 2), st.none() | st.just(5), st.integers(1, 2))


@given(cuts, cuts, cuts)
def test_thinning_and_cropping_keep_each_value_at_its_place_and_time(frames, x, y):
    arrays = {"u": coded()[:, :, 0], "t": 3 + TIMES, "x": XS, "y": YS}
    file = Container("memory", {name: Array.of(name, values) for name, values in arrays.items()})
    inputs = SourceFiles([file], ImportOptions(frames=frames, x=x, y=y))
    description, grid = inputs.description, inputs.description.grid
    assert_array_equal(np.stack(inputs), coded()[:, frames, :, x, y])
    times = description.start_time + description.dt * np.arange(inputs.lengths[0])
    assert_allclose(times, 3 + TIMES[frames])
    for axis, kept in enumerate((XS[x], YS[y])):
        assert_allclose(grid.positions(axis, description.fields[0].offset[axis]), kept, atol=1e-9)


def test_flags_describe_the_data(load, saved):
    flags = (
        "--axes sample,time,field,x,y --fields p,u,v --only u,v --vector flow=u,v --offset u=1,0.5 "
        "--boundary periodic,wall --domain 0:3,-1:1 --dt 1e-3 --start-time 2 --name mine "
        "--coefficient nu=1e-4 --equation navier_stokes --samples 1: --frames ::2"
    )
    got = load(saved(coded(3)), *flags.split())
    description = got.description
    assert_array_equal(got.values, coded(3)[1:, ::2, 1:])
    assert (description.name, description.dt, description.start_time) == ("mine", 2e-3, 2)
    assert (description.equation, description.coefficients) == ("navier_stokes", {"nu": 1e-4})
    assert (got.grid.domain, got.grid.boundary) == (((0, 3), (-1, 1)), ("periodic", "wall"))
    assert (description.components("flow"), description.fields[0].offset) == ([0, 1], (1, 0.5))


def test_a_cropped_axis_is_no_longer_periodic(load, saved):
    flags = (saved(waves()), *AXES, "--boundary", "periodic", "--x")
    boundaries = [load(*flags, cut).grid.boundary[0] for cut in ("1::2", ":20", "::3")]
    assert boundaries == ["periodic", "unknown", "unknown"]


def test_a_repeated_periodic_end_point_is_dropped_and_reported(load, saved):
    closed = np.concatenate([waves(), waves()[..., :1]], -1)
    path = saved(closed, x=np.linspace(0, 2, 33), t=np.arange(12))
    got = load(path)
    assert_array_equal(got.values[:, :, 0], waves())
    assert (got.grid.domain, got.grid.boundary) == (((0, 2),), ("periodic",))
    assert "end point" in got.notes
    assert load(path, "--end-point", "keep").grid.shape == (33,)


@pytest.mark.parametrize("shape", [np.sin, np.cos], ids=["held at zero", "symmetric"])
def test_ends_that_agree_because_of_walls_are_kept(load, saved, shape):
    x, t = np.linspace(-1, 1, 33), np.arange(12) / 10
    got = load(saved(np.outer(np.exp(-t), shape(np.pi * x)), x=x, t=t))
    assert (got.grid.shape, got.grid.boundary) == ((33,), ("unknown",))


def test_uneven_times_are_found_then_and_later(cli, load, saved):
    got = load(saved(waves(), x=np.arange(32), t=np.r_[0:6, 6.03:12]))
    assert (got.description.dt, got.kinds) == (1, {"uneven_time"})
    assert cli.json("inspect", got.result["uri"])["findings"] == got.result["findings"]
    assert "follows frame 5" in got.result["findings"][0]["message"]


@pytest.fixture(params=[False, True], ids=["whole trajectories", "pieces"])
def small_blocks(request, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 700 if request.param else 4000)
    monkeypatch.setattr(staging, "TILE_BYTES", 3000)
    monkeypatch.setattr(storing, "SHARD_BYTES", 5000)
    monkeypatch.setattr(direct_io, "_BUFFER_BYTES", 4096)


@pytest.mark.usefixtures("small_blocks")
def test_non_finite_values_stop_an_import_unless_they_are_dropped(cli, load, refusal, saved):
    u = np.float64(waves())
    u[4, 9, 2], u[11, 0, 0] = np.nan, 1e60
    message = refusal(path := saved(u), *AXES)
    assert "trajectory 4, frame 9" in message
    assert "--drop-non-finite" in message
    got = load(path, *AXES, "--drop-non-finite")
    assert_array_equal(got.values[:, :, 0], np.delete(waves(), [4, 11], 0))
    assert got.kinds == {"non_finite"}
    (finding,) = cli.json("inspect", path, *AXES)["findings"]
    assert "trajectory 4, frame 9; trajectory 11, frame 0" in finding["message"]
    assert "No trajectory is left" in refusal(path, *AXES, "--samples", "4:5", "--drop-non-finite")


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("settings", [{}, {"chunks": (2, 12, 20), "compression": "gzip"}])
def test_a_reversed_file_is_read_once_and_in_bounded_parts(load, tmp_path, monkeypatch, settings):
    import h5py

    sizes, original = [], h5py.Dataset.__getitem__

    def recorded(self, box):
        values = original(self, box)
        sizes.extend([(math.prod(values.shape), values.shape[-1])] * (self.name == "/u"))
        return values

    monkeypatch.setattr(h5py.Dataset, "__getitem__", recorded)
    got = load(
        write_mat73(tmp_path / "u.mat", {"u": waves()}, **settings), *AXES, "--end-point", "keep"
    )
    assert_array_equal(got.values[:, :, 0], waves())
    # Three frames are looked at first, for their level.
    assert [size for size, _ in sizes[:3]] == [32] * 3
    del sizes[:3]
    assert sum(size for size, _ in sizes) == waves().size
    assert max(4 * size for size, _ in sizes) <= staging.TILE_BYTES
    assert {fastest for _, fastest in sizes} == {20}
    cut = load(tmp_path / "u.mat", *AXES, "--frames", "1::2", "--x", "2::3", "--end-point", "keep")
    assert_array_equal(cut.values[:, :, 0], waves()[:, 1::2, 2::3])
    train = waves()[got.members("train")]
    assert_allclose(
        got.source.statistics.change, np.sqrt((np.diff(train, axis=1) ** 2).mean()), 1e-5
    )


@pytest.mark.usefixtures("small_blocks")
def test_an_interrupted_import_leaves_what_was_there(tmp_path, monkeypatch):
    before = pdeloom.import_data(waves(seed=1), tmp_path / "old", axes=AXES[1]).digest
    files, calls, add = sorted((tmp_path / "old").rglob("*")), iter(range(999)), Scan.add

    def interrupted(*arguments):
        if next(calls) % 9 == 8:
            raise KeyboardInterrupt
        return add(*arguments)

    monkeypatch.setattr(Scan, "add", interrupted)
    for name in ("new", "old"):
        with pytest.raises(KeyboardInterrupt):
            pdeloom.import_data(waves(), tmp_path / name, axes=AXES[1], overwrite=True)
    with pytest.raises(pdeloom.UsageError, match="not a dataset"):
        pdeloom.open_dataset(tmp_path / "new")
    assert sorted((tmp_path / "old").rglob("*")) == files
    assert pdeloom.open_dataset(tmp_path / "old").digest == before


UNTIL_KILLED = """
import sys, time, numpy, pdeloom
from pdeloom.data.shards import ShardWriter
def stall(*_):
    print("writing", flush=True)
    time.sleep(300)
ShardWriter.close = stall
pdeloom.import_data(numpy.random.rand(5, 9, 8), sys.argv[1], axes="sample,time,x", overwrite=True)
"""


def test_an_import_removes_what_a_killed_one_left_and_nothing_of_a_live_one(tmp_path):
    def files():
        return {path for path in (tmp_path / "out").rglob("*") if path.is_file()}

    def run():
        return pdeloom.import_data(waves(), tmp_path / "out", axes=AXES[1], overwrite=True)

    command = [sys.executable, "-c", UNTIL_KILLED, tmp_path / "out"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as other:
        try:
            assert other.stdout.readline() == b"writing\n"
            theirs = files()
            run()
            assert any(path.suffix == ".partial" for path in theirs)
            assert theirs < files()
        finally:
            other.kill()
    dataset = run()
    kept = {"manifest.json", *(shard.path for shard in dataset.manifest.sources[0].shards)}
    assert files() == {tmp_path / "out" / path for path in kept}
    assert len(list((tmp_path / "out/shards").iterdir())) == 1


@pytest.mark.parametrize("command", ["import", "inspect"])
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--dt 1 --dt 2", "--dt is given 2 times"),
        ("--bounds u=0: --bounds u=:1", "'u' is given twice"),
        ("--ignore v", "there is no 'v'"),
        ("--mask-value -999", "no effect"),
        ("--fill-value 0", "no effect"),
        ("--cells u", "no effect"),
        ("--end-point drop --boundary wall", "no effect"),
        ("--test b.npz --test-share 0.2", "no effect"),
    ],
)
def test_a_flag_without_effect_is_refused(
    cli, saved, tmp_path, monkeypatch, command, flags, message
):
    monkeypatch.chdir(tmp_path)
    saved(waves(seed=1), "b.npz")
    out = ["--out", "out"] * (command == "import")
    assert message in cli.refusal(command, saved(waves()), *AXES, *flags.split(), *out)


def test_the_help_of_a_flag_is_its_options_description(cli):
    for command in ("import", "inspect", "predict"):
        assert "Interpolate the frames to even steps" in " ".join(
            cli.run(command, "--help").stdout.split()
        )


def test_the_digest_follows_the_content_and_nothing_is_overwritten_unasked(cli, saved, tmp_path):
    command = ("import", saved(waves()), *AXES, "--out", tmp_path / "out")
    first = cli.json(*command)["digest"]
    assert cli.json(*command, "--overwrite")["digest"] == first
    changed = waves()
    changed[7, 3, 3] += 1
    saved(changed)
    assert "--overwrite" in cli.refusal(*command)
    assert pdeloom.open_dataset(tmp_path / "out").digest == first
    assert cli.json(*command, "--overwrite")["digest"] != first


def test_arrays_and_xarray_from_python(tmp_path):
    u, v = waves(), waves(seed=1)
    by_name = pdeloom.import_data({"u": u, "v": v}, tmp_path / "a", axes=AXES[1], dt=60)
    coordinates = {"time": 60 * np.arange(12), "channel": ["u", "v"]}
    labelled = xr.DataArray([u, v], coordinates, ("channel", "sample", "time", "x"))
    assert pdeloom.import_data(labelled, tmp_path / "b").digest == by_name.digest
    assert_array_equal(by_name.trajectories()[3], np.stack([u[3], v[3]], 1))
    with pytest.warns(AuditWarning, match="leakage"):
        pdeloom.import_data(u, tmp_path / "c", test=u[:2], axes=AXES[1])


def test_masked_values_are_missing_values(tmp_path):
    with pytest.raises(pdeloom.UsageError, match="NaN"):
        pdeloom.import_data(np.ma.masked_greater(waves(), 2), tmp_path / "a", axes=AXES[1])


def test_a_vertical_plane_is_2d_and_a_grid_one_point_wide_is_1d(load, saved, tmp_path):
    plane = xr.DataArray(coded()[:, :, 0], dims=("sample", "time", "x", "z"))
    assert_array_equal(pdeloom.import_data(plane, tmp_path / "a").trajectories()[1], coded()[1])
    assert_array_equal(load(saved(plane.values, t=TIMES, x=XS, z=YS)).values, coded())
    line = load(saved(plane.values[..., :1]), "--axes", "sample,time,x,y")
    assert_array_equal(line.values, coded(ndim=1))


def test_a_file_can_be_read_without_making_a_dataset(saved):
    with read_input(saved(waves()), axes=AXES[1], dt=0.5) as inputs:
        assert (len(inputs), inputs.description.dt) == (20, 0.5)
        assert_array_equal(inputs[-2][:, 0], waves()[-2])


def test_inspect_shows_how_a_file_would_be_read(cli, saved):
    shown = cli.run("inspect", saved(coded(ndim=1)[0, :, 0].T, x=XS, t=TIMES)).stdout
    assert "'u': float32 (6, 7) as x,time" in shown
    assert "dt 0.25" in shown


@pytest.mark.parametrize("axes", ["sample,time,x", "time,x,y"])
def test_names_stay_text_in_the_table_and_the_picture(cli, load, saved, tmp_path, axes):
    name = r"[/b]$\nope{$"
    got = load(saved(waves(2)), "--axes", axes, "--name", name, "--fields", name)
    done = cli.run("inspect", got.result["uri"], "--picture", tmp_path / "sheet.png")
    assert done.stdout.count(name) >= 2
    assert len(np.unique(imread(tmp_path / "sheet.png").reshape(-1, 4)[::7], axis=0)) > 100


@pytest.mark.integration
def test_from_s3_to_s3(cli, s3_bucket, tmp_path):
    u = waves()
    write_hdf5(tmp_path / "raw" / "a.h5", {"u": u[:8]})
    np.save(tmp_path / "raw" / "b é.npy", u[8:14])
    xr.Dataset({"u": (("sample", "time", "x"), u[14:])}).to_zarr(
        tmp_path / "raw" / "c.zarr", consolidated=False
    )
    for path in filter(lambda path: path.is_file(), (tmp_path / "raw").rglob("*")):
        (Location.of(s3_bucket) / str(path.relative_to(tmp_path))).write(path.read_bytes())
    remote = cli.json("import", f"{s3_bucket}/raw", *AXES, "--out", f"{s3_bucket}/set")
    local = cli.json("import", tmp_path / "raw", *AXES, "--out", tmp_path / "set")
    assert_array_equal(np.stack(pdeloom.open_dataset(remote["uri"]).trajectories())[:, :, 0], u)
    assert remote["digest"] == local["digest"]
    hashes = [
        [f["sha256"] for f in one["sources"]["raw"]["origin"]["files"]] for one in (remote, local)
    ]
    assert hashes[0] == hashes[1]
    assert cli.json("inspect", remote["uri"])["findings"] == []
