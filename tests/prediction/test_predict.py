import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import xarray as xr

import pdeloom
from pdeloom.base.errors import RunError
from pdeloom.base.storage import Location
from pdeloom.prediction.forecast import forecast
from pdeloom.prediction.start import InitialCondition
from pdeloom.prediction.writing import writer_for
from tests.evaluation.models import following, saved, untrained
from tests.models.hre_support import frames_of, random_emulator, staggered
from tests.support import describe, wave_dataset, waves

PLANE = describe("plane", (8, 4), "ab")
FRAMES = waves(PLANE, 1, frames=5)[0]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return saved(untrained([PLANE]), tmp_path_factory.mktemp("model"))


@pytest.fixture
def words(model, tmp_path):
    def build(file, out="out.npz"):
        return ["predict", model, "--input", tmp_path / file, "--out", tmp_path / out]

    return build


def netcdf(path, order="ab", dt=0.1, length=1):
    fields = {name: (("time", "x", "y"), FRAMES[:, "ab".index(name)]) for name in order}
    places = {"x": length * (np.arange(8) + 0.5) / 8, "y": (np.arange(4) + 0.5) / 4}
    xr.Dataset(fields, {"time": 7 + dt * np.arange(5), **places}).to_netcdf(path, engine="h5netcdf")


def test_an_array_is_continued_and_so_is_the_output(cli, model, words, tmp_path):
    np.save(tmp_path / "in.npy", FRAMES.astype(float))
    cli.json(*words("in.npy"), "--steps", 3)
    cli.json(*words("out.npz", "more.npz"), "--steps", 2)
    first, more = np.load(tmp_path / "out.npz"), np.load(tmp_path / "more.npz")
    expected = pdeloom.load(model).rollout(FRAMES, 5)
    np.testing.assert_array_equal(first["prediction"], expected[:3])
    np.testing.assert_allclose(more["prediction"], expected[3:], atol=1e-6)
    assert [*first["time"], *more["time"]] == pytest.approx([0.5, 0.6, 0.7, 0.8, 0.9])
    assert first["y"] == pytest.approx([0.125, 0.375, 0.625, 0.875])
    assert list(first["fields"]) == ["a", "b"]


def test_netcdf_fields_are_matched_by_name_and_its_times_go_on(cli, model, words, tmp_path):
    netcdf(tmp_path / "in.nc", order="ba")
    cli.json(*words("in.nc", "out.nc"))
    with xr.open_dataset(tmp_path / "out.nc") as out:
        np.testing.assert_array_equal(out.b, pdeloom.load(model).rollout(FRAMES, 3)[:, 1])
        assert out.time.values == pytest.approx([7.5, 7.6, 7.7])


def test_a_dataset_gives_the_first_frames_of_a_test_trajectory(cli, model, words, tmp_path):
    frames = wave_dataset(tmp_path / "data", [PLANE]).trajectories(split="test")[2]
    assert cli.json(*words("data"), "--trajectory", 2)["times"] == pytest.approx([0.2, 0.4])
    expected = pdeloom.load(model).rollout(frames[:2], 3)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["prediction"], expected)
    assert "from 0 to 2" in cli.refusal(*words("data"), "--trajectory", 3)
    assert "over the input" in cli.refusal(*words("data", "data/out.npz"))


@pytest.mark.parametrize("offset", [0.5, 0.0])
@pytest.mark.parametrize("resolution", [32, 48, 96, 128])
def test_values_on_another_grid_lie_where_the_coordinates_say(offset, resolution):
    line = describe("line", (64,))
    line = line.replace(fields=[line.fields[0].replace(offset=[offset])])
    wave = torch.tensor(np.sin(2 * np.pi * line.grid.positions(0, offset))).float()
    start = InitialCondition(wave.expand(2, 1, 64), {}, 1, "line", line, [])
    result = forecast(following(lambda u: u, [line]), start, resolution)
    x = result.description.grid.positions(0, result.description.fields[0].offset[0])
    np.testing.assert_allclose(next(result.frames)[0], np.sin(2 * np.pi * x), atol=3e-3)


def test_a_coarse_model_starts_from_one_frame_and_writes_staggered_coordinates(cli, tmp_path):
    source = staggered((16, 16))
    model = saved(random_emulator([source], factor=4), tmp_path / "m")
    np.save(tmp_path / "in.npy", frames_of(source, 1)[0])
    words = ["predict", model, "--input", tmp_path / "in.npy", "--out", tmp_path / "out.nc"]
    assert cli.json(*words)["shape"] == [4, 2, 4, 4]
    with xr.open_dataset(tmp_path / "out.nc") as out:
        assert out.x_u.values == pytest.approx([0.25, 0.5, 0.75, 1])
    assert "works on the grid [16, 16] alone" in cli.refusal(*words, "--resolution", 32)


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        (FRAMES[:, :1], "has 1 fields"),
        (FRAMES[:1], "history has 1 frames, and the model reads 2"),
        (FRAMES.swapaxes(2, 3), "The grid is [4, 8]"),
        (FRAMES[:, 0], "takes [time, field, x, y]"),
        (FRAMES * np.nan, "NaN"),
        (FRAMES * 1j, "complex"),
    ],
)
def test_a_history_that_does_not_fit_is_refused_by_name(cli, words, tmp_path, frames, message):
    np.save(tmp_path / "in.npy", frames)
    assert message in cli.refusal(*words("in.npy"))
    assert not (tmp_path / "out.npz").exists()


@pytest.mark.parametrize(
    ("change", "message"), [({"dt": 1}, "dt 1, not 0.1"), ({"length": 3}, "domain")]
)
def test_another_meaning_must_be_allowed_by_name(cli, words, tmp_path, change, message):
    netcdf(tmp_path / "in.nc", **change)
    kind = message.split()[0]
    assert message in cli.refusal(*words("in.nc"))
    assert f"pass --allow {kind}" in cli.refusal(*words("in.nc"), "--as-source", "plane")
    result = cli.json(*words("in.nc"), "--allow", kind)
    assert message in result["warnings"][0]
    # The model takes its own steps, whatever the file's were.
    assert np.diff(result["times"]) == pytest.approx(0.1 * (result["shape"][0] - 1))


def test_the_input_is_never_overwritten(cli, words, tmp_path):
    np.savez(tmp_path / "in.npz", history=FRAMES)
    (tmp_path / "soft.npz").symlink_to(tmp_path / "in.npz")
    os.link(tmp_path / "in.npz", tmp_path / "hard.npz")
    for out in ("in.npz", "soft.npz", "hard.npz"):
        assert "over the input" in cli.refusal(*words("in.npz", out))
    assert ".npz, .nc or .pvd" in cli.refusal(*words("in.npz", "out.txt"))


@pytest.mark.parametrize("name", ["out.npz", "out.nc"])
def test_a_blow_up_leaves_the_earlier_output_as_it_was(tmp_path, name):
    (tmp_path / name).write_text("earlier")
    start = InitialCondition(torch.tensor(FRAMES[:2]), {}, 9, "plane", PLANE, [])
    result = forecast(following(lambda u: u + 7, [PLANE]), start, None)
    out = Location.of(tmp_path / name)
    with (
        pytest.raises(RunError, match=r"blew up at step 6.*last sound step is 5"),
        out.create() as file,
    ):
        writer_for(out)(result, file, tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


ALONE = """
import sys
for name in "ray deepspeed mlflow pyarrow matplotlib scipy xarray h5py cftime".split():
    sys.modules[name] = None
import numpy, pdeloom
numpy.save("api.npy", pdeloom.load("copy").rollout(numpy.load("in.npy"), 3))
from pdeloom.cli.app import app
app(["predict", "copy", "--input", "in.npy", "--out", "out.npz"])
"""


def test_a_copied_folder_predicts_the_same_without_the_heavy_libraries(model, tmp_path):
    shutil.copytree(model, tmp_path / "copy")
    np.save(tmp_path / "in.npy", FRAMES)
    subprocess.run([sys.executable, "-c", ALONE], cwd=tmp_path, check=True)
    expected = untrained([PLANE]).rollout(FRAMES, 3)
    np.testing.assert_array_equal(np.load(tmp_path / "api.npy"), expected)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["prediction"], expected)


def test_a_bare_array_may_say_what_its_boundary_is(cli, tmp_path):
    x = (np.arange(64) + 0.5) / 64
    pulse = np.exp(-(((x - 0.74 - np.arange(4)[:, None] * 1.5 / 64) / 0.05) ** 2))
    np.save(tmp_path / "in.npy", pulse[:, None])
    words = ["predict", "builtin:base", "--input", tmp_path / "in.npy", "--steps", 12]
    left = []
    for flags in ((), ("--boundary", "periodic")):
        cli.json(*words, "--out", tmp_path / "out.npz", *flags)
        left.append(np.load(tmp_path / "out.npz")["prediction"][..., :16].max())
    assert left[0] < 0.05
    assert left[1] == pytest.approx(1, abs=0.1)
