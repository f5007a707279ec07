"""No command replaces an input, or unasked a file that pdeloom did not write."""

import numpy as np
import pytest

from tests.evaluation.models import saved, untrained
from tests.files import TIMES, X, advected
from tests.support import describe, wave_dataset

LINE = describe("line", (16,))


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wave_dataset(tmp_path / "data", [LINE])
    saved(untrained([LINE]), tmp_path / "model")
    np.savez("in.npz", u=advected(4), t=TIMES, x=X)
    return tmp_path


@pytest.mark.parametrize(
    ("words", "file"),
    [
        ("inspect in.npz --picture out/a.png", "a.png"),
        ("inspect data --picture out/a.png", "a.png"),
        ("lineage model --picture out/a.png", "a.png"),
        ("predict model --input data --out out/a.nc", "a.nc"),
        ("evaluate model --data data --report out", "summary.csv"),
        ("compare model --data data --report out", "compare.csv"),
    ],
)
def test_a_users_file_needs_overwrite_and_our_own_does_not(cli, here, words, file):
    (here / "out").mkdir()
    (theirs := here / "out" / file).write_text("mine")
    assert "--overwrite" in cli.refusal(*words.split())
    assert [one.read_text() for one in (here / "out").iterdir()] == ["mine"]
    cli.json(*words.split(), "--overwrite")
    assert theirs.read_bytes() != b"mine"
    cli.json(*words.split())
    theirs.write_text("edited")
    assert "--overwrite" in cli.refusal(*words.split())


@pytest.mark.parametrize(
    "words",
    [
        "inspect in.npz --picture in.npz",
        "inspect . --picture in.npz",
        "inspect data --picture data/manifest.json",
        "predict model --input in.npz --out in.npz",
    ],
)
def test_an_input_is_not_replaced_even_on_request(cli, here, words):
    before = (target := here / words.split()[-1]).read_bytes()
    assert "over the input" in cli.refusal(*words.split(), "--overwrite")
    assert target.read_bytes() == before


def test_a_prediction_is_an_input_like_any_other(cli, here):
    cli.json("predict", "model", "--input", "data", "--out", "a.npz")
    assert "over the input" in cli.refusal("predict", "model", "--input", "a.npz", "--out", "a.npz")


def test_an_export_names_the_foreign_files_among_its_splits(cli, here):
    cli.json("export", "data", "--out", "well")
    (foreign := here / "well/data/train/theirs.hdf5").write_text("mine")
    (warning,) = cli.json("export", "data", "--out", "well", "--overwrite")["warnings"]
    assert str(foreign) in warning
    assert foreign.read_text() == "mine"
