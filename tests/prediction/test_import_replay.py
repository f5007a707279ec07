"""A new file is read as the model's training files were, or refused."""

import re
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import pdeloom
from tests.files import STX, TX, X, advected, netcdf, study

RAW = np.arange(33) / 40
NEW = advected(1, RAW, seed=7)[0]


def rollout(model, frames, steps=3):
    return pdeloom.load(model).rollout(frames[:, None], steps)[:, 0]


@pytest.fixture(scope="module")
def thinned(model_of, tmp_path_factory):
    folder = tmp_path_factory.mktemp("thinned")
    np.savez(folder / "a.npz", h=advected(8, RAW), other=advected(8, RAW, seed=1))
    flags = {"key": "h", "axes": "sample,time,x", "frames": "::4", "x": "::2", "fields": "u"}
    return model_of(folder, folder / "a.npz", history=2, **flags)


@pytest.mark.parametrize("values", [NEW[None], NEW], ids=["with a sample axis", "without"])
def test_keys_axes_names_and_thinning_are_applied_again(predict, thinned, tmp_path, values):
    np.savez(tmp_path / "new.npz", other=2 * values, h=values)
    assert_allclose(
        predict(thinned, tmp_path / "new.npz").u, rollout(thinned, NEW[::4, ::2]), atol=1e-6
    )


@pytest.mark.parametrize("name", ["first.nc", "first.npz", "copy.nc"])
def test_a_prediction_is_not_cut_again(cli, predict, thinned, tmp_path, name):
    np.savez(tmp_path / "new.npz", h=NEW)
    cli.json("predict", thinned, "--input", tmp_path / "new.npz", "--out", tmp_path / name)
    if name == "copy.nc":
        xr.load_dataset(tmp_path / name).drop_attrs().to_netcdf(tmp_path / name)
    expected = rollout(thinned, NEW[::4, ::2], 6)[3:]
    assert_allclose(predict(thinned, tmp_path / name).u, expected, atol=1e-6)


@pytest.mark.parametrize("key", ["h", "history"])
def test_frames_that_may_be_thinned_already_are_refused_with_both_ways_out(
    predict, thinned, tmp_path, key
):
    frames = NEW[:, ::2]
    np.savez(path := tmp_path / "new.npz", **{key: frames if key == "h" else frames[:, None]})
    message = predict(thinned, path, refused=True)
    already, not_yet = re.search(r"pass (.*), and if not, (.*)\.", message).groups()
    for flags, history in ((already, frames), (not_yet, frames[::4])):
        out = predict(thinned, path, *flags.split())
        assert_allclose(out.to_dataarray()[0], rollout(thinned, history), atol=1e-6)


@pytest.fixture(scope="module")
def cropped(model_of, tmp_path_factory):
    """Its files count a solver's steps and cells, in dimensions of no known name."""
    folder = tmp_path_factory.mktemp("cropped")
    labelled(advected(8, RAW), ("case", "n", "i")).to_netcdf(folder / "a.nc")
    flags = {"axes": "sample,time,x", "dt": 0.025, "frames": "2::2", "x": "4:12", "domain": "0:1"}
    return model_of(folder, folder / "a.nc", history=2, fields="u,v", **flags)


def labelled(values, dims):
    coordinates = {"n": 50.0 * np.arange(len(RAW)), "i": np.arange(16.0)}
    return xr.Dataset({"a": (dims, values), "b": (dims, values**2)}, coordinates)


def test_crops_and_units_of_time_and_space_are_applied_again_in_any_order(predict, cropped):
    out = predict(cropped, labelled(NEW, ("n", "i"))[["b", "a"]].transpose("i", "n"))
    expected = pdeloom.load(cropped).rollout(np.stack([NEW, NEW**2], 1)[::2, :, 4:12], 3)
    assert_allclose(np.stack([out.u.T, out.v.T], 1), expected, atol=1e-6)
    assert_allclose(out.i, X[4:12])
    assert_allclose(np.diff(out.n), 0.05)


def test_an_unknown_region_is_refused(predict, cropped, tmp_path):
    np.save(tmp_path / "new.npy", np.stack([NEW, NEW], 1)[:2])
    assert "--axes time,field,x" in predict(cropped, tmp_path / "new.npy", refused=True)
    np.savez(tmp_path / "new.npz", history=np.stack([NEW, NEW], 1)[:2])
    assert "cropped with --x 4:12" in predict(cropped, tmp_path / "new.npz", refused=True)


def test_a_repeated_end_point_is_dropped_once_before_thinning(model_of, predict, tmp_path):
    def closed(values):
        return np.concatenate([values, values[..., :1]], -1)

    path = netcdf(tmp_path / "a.nc", {"u": (STX, closed(advected(8)))}, x=np.arange(17) / 16)
    model = model_of(tmp_path, path, x="::2", end_point="drop")
    one = xr.Dataset({"u": ("x", closed(NEW[0]))}, {"x": np.arange(17) / 16})
    assert_allclose(predict(model, one).u, rollout(model, NEW[:1, ::2]), atol=1e-6)


def test_a_new_obstacle_is_found_by_the_imports_mask_value(model_of, predict, tmp_path):
    u = np.nan_to_num(study().u.values)
    model = model_of(tmp_path, netcdf(tmp_path / "a.nc", {"u": (STX, u)}), mask_value=0)
    new = np.where((X > 0.7) & (X < 0.85), 0, NEW[:12])
    np.savez(tmp_path / "new.npz", history=new[:, None])
    expected = rollout(model, np.where(new, new, np.nan))
    for given in (netcdf(tmp_path / "new.nc", {"u": (TX, new)}), tmp_path / "new.npz"):
        assert_array_equal(predict(model, given).u, expected)
    assert np.isnan(expected[:, 12:14]).all()


def test_a_field_that_had_no_mask_may_rest_at_the_mask_value(model_of, predict, tmp_path):
    u = np.nan_to_num(study().u.values)
    fields = {"u": (STX, u), "c": (STX, advected(10, seed=3))}
    model = model_of(tmp_path, netcdf(tmp_path / "a.nc", fields), mask_value=0)
    start = np.stack([u[0, 0], NEW[0].clip(0)])
    np.savez(tmp_path / "new.npz", history=start[None])
    labelled = xr.Dataset({"u": ("x", start[0]), "c": ("x", start[1])}, {"x": X})
    for given in (labelled, tmp_path / "new.npz"):
        out = predict(model, given)
        assert (int(out.u[0].isnull().sum()), int(out.c.isnull().sum())) == (1, 0)


def test_a_flow_that_leaves_the_plane_is_refused(model_of, predict, tmp_path):
    def flow(w):
        values = advected(8)[..., None] * np.linspace(1, 2, 4)
        return xr.Dataset(
            {k: ((*STX, "y"), f * values) for k, f in zip("uvw", (1, 2, w), strict=True)}
        )

    model = model_of(tmp_path, flow(1e-17))
    assert list(predict(model, flow(1e-18))) == ["u", "v"]
    assert "--ignore w" in predict(model, flow(0.1), refused=True)
    assert list(predict(model, flow(0.1), "--ignore", "w")) == ["u", "v"]


def test_an_input_is_not_judged_where_the_fields_are_masked(model_of, predict, tmp_path):
    u = np.where(X < 0.2, np.nan, advected(8))
    depth = np.where(X < 0.2, 0, 50 + X)
    path = netcdf(
        tmp_path / "a.nc", {"u": (STX, u), "depth": ("x", depth), "mask": ("x", X >= 0.2)}
    )
    predict(model_of(tmp_path, path), path)
    assert not [w for w in predict.warnings if "static field" in w]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--coefficient nu=0.08", "the model reads no 'nu'"),
        ("--coefficient nu=1 --coefficient nu=2", "'nu' is given twice"),
        ("--steps 2 --steps 3", "--steps is given 2 times"),
        ("--frames ::2 --frames ::4", "--frames is given 2 times"),
        ("--test-share 0.2", "no effect"),
        ("--conserved u", "no effect"),
        ("--ignore wind", "there is no 'wind'"),
    ],
)
def test_a_flag_without_effect_is_refused(predict, thinned, tmp_path, flags, message):
    np.savez(tmp_path / "new.npz", h=NEW)
    assert message in predict(thinned, tmp_path / "new.npz", *flags.split(), refused=True)


ON_A_FULL_DISK = """
import resource, sys
from pdeloom.cli.app import app
for limit in (300, 3000, 9000):
    for out in ("out.nc", "out.npz"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
        try:
            app(["predict", sys.argv[1], *f"--input in.npy --steps 300 --out o/{out}".split()])
        except SystemExit as stop:
            print("exit", stop.code)
"""


def test_a_full_disk_is_a_failure_that_leaves_no_output(thinned, tmp_path):
    np.save(tmp_path / "in.npy", NEW[:8:4, None, ::2])
    command = [sys.executable, "-c", ON_A_FULL_DISK, thinned]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "exit 1\n" * 6), done.stderr
    assert done.stderr.count("cannot be written") == 6
    assert "Traceback" not in done.stderr
    assert not list((tmp_path / "o").iterdir())


def test_uneven_frames_with_dry_cells_are_resampled_and_filled_again(model_of, predict, tmp_path):
    def tide(times, seed):
        h = advected(1, times, seed=seed)[0]
        return xr.Dataset({"h": (TX, np.where(h < -0.1, np.nan, h))}, {"time": times, "x": X})

    times = np.cumsum(0.05 * 1.03 ** np.arange(60))
    model = model_of(tmp_path, tide(times, 0), history=2, resample=0.1, fill_value=-0.1)
    # Every second frame is one of the model's, and some cells are dry in all of them.
    new = tide(np.arange(5) / 20, 1)
    assert new.h.isnull().all("time").any()
    assert_allclose(
        predict(model, new).h, rollout(model, new.h.fillna(-0.1).values[::2]), atol=1e-6
    )
    assert "--resample 0.1" in predict(model, tide(np.arange(5.0), 1), refused=True)


def test_a_parameter_comes_from_a_table_or_from_the_files_times(model_of, predict, tmp_path):
    def run(name, dt, seed):
        return netcdf(
            tmp_path / name, {"u": (TX, advected(1, dt * RAW, seed=seed)[0])}, time=dt * RAW
        )

    for seed in range(4):
        run(f"runs/{seed}.nc", 1 + seed, seed)
    (table := tmp_path / "p.csv").write_text("run,nu\n0,1\n1,2\n2,3\n3,4\nnew,2.5\n")
    model = model_of(tmp_path, tmp_path / "runs", parameters=table, inputs="dt")
    new = run("new.nc", 2, 9)
    assert "--coefficient nu=" in predict(model, new, refused=True)
    history = xr.load_dataset(new).u.values[:, None]
    expected = pdeloom.load(model).rollout(history, 3, inputs={"nu": 2.5, "dt": 0.05})
    assert_allclose(predict(model, new, "--parameters", table).u, expected[:, 0], atol=1e-6)
