import subprocess
import sys

import numpy as np
import pytest
import torch

import pdeloom
from pdeloom.base.storage import Location
from pdeloom.emulator.saving import save_emulator
from pdeloom.prediction import export
from tests.domains.support import mesh_dataset
from tests.models.every_model import TINY
from tests.models.hre_support import dataset_of, staggered
from tests.models.test_every_model import stages
from tests.models.test_hybrid import CORRECTION, model_of
from tests.support import REPOSITORY, describe, driven, make_plan, wave_dataset

# Ten steps, each from the frames before it, where pdeloom cannot be imported.
ELSEWHERE = """
import sys
sys.modules["pdeloom"] = None
import numpy as np, onnxruntime, torch
for file in sys.argv[1:]:
    frames = np.load(file + ".npy")
    if file.endswith(".onnx"):
        session = onnxruntime.InferenceSession(file)
        step = lambda history: session.run(None, {"history": history})[0]
    else:
        module = torch.export.load(file).module()
        step = lambda history: module(torch.tensor(history)).detach().numpy()
    while frames.shape[1] < 12:
        frames = np.concatenate([frames, step(frames[:, -2:])], 1)
    np.save(file + ".npy", frames[:, 2:])
"""


def saved(folder, dataset, name, model=None):
    plan = make_plan(folder, dataset, model=model or TINY[name], stages=stages(name))
    save_emulator(model_of(plan), Location.of(folder / "model"))
    return folder / "model"


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    return wave_dataset(tmp_path_factory.mktemp("export") / "data", [describe("a", (8, 8), "uv")])


def test_exports_agree_with_their_models_where_there_is_no_pdeloom(cli, plane, tmp_path):
    starts, expected = np.stack(plane.trajectories(split="validation"))[:, :2], {}
    for name, ending in (("lattice", "onnx"), ("lno", "onnx"), ("fno", "onnx"), ("hre", "pt2")):
        model = saved(tmp_path / name, plane, name)
        before = pdeloom.load(model).rollout(starts, 10)
        # HRE's latents last only as long as one call.
        file, steps = tmp_path / f"{name}.{ending}", 10 if name == "hre" else 1
        cli.json("export", model, "--out", file, "--steps", steps)
        assert str(REPOSITORY).encode() not in file.read_bytes()
        np.save(f"{file}.npy", starts)
        expected[file] = before
        np.testing.assert_array_equal(pdeloom.load(model).rollout(starts, 10), before)
    subprocess.run([sys.executable, "-c", ELSEWHERE, *expected], check=True)
    for file, frames in expected.items():
        np.testing.assert_allclose(np.load(f"{file}.npy"), frames, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("lattice", lambda at: wave_dataset(at / "data", [driven(describe("a", (8, 8)))])),
        ("hre", lambda at: dataset_of(at / "data", [staggered((8, 8))])),
        ("lattice", mesh_dataset),
    ],
    ids=["inputs and a mask", "constraints", "a mesh"],
)
def test_what_surrounds_the_network_is_inside(cli, tmp_path, name, make):
    import onnxruntime

    model = saved(tmp_path, dataset := make(tmp_path), name)
    made = cli.json(
        "export",
        model,
        "--out",
        tmp_path / "a.onnx",
        "--steps",
        steps := 1 + (make != mesh_dataset),
    )
    history, inputs = dataset.trajectories()[0][:2], dataset.inputs()[0]
    inputs = {
        k: v[:4] if k in ("q", "wind") else v for k, v in inputs.items() if k in made["signature"]
    }
    given = {key: np.array(one, "f4")[None] for key, one in {"history": history, **inputs}.items()}
    (found,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, given)
    np.testing.assert_allclose(
        found[0], pdeloom.load(model).rollout(history, steps, inputs=inputs), atol=1e-4
    )


def test_what_cannot_be_exported_is_refused_by_name(cli, plane, tmp_path):
    solver = {"function": "tests.models.solvers:damped"}
    model = saved(
        tmp_path, plane, "hybrid", {"type": "hybrid", "solver": solver, "correction": CORRECTION}
    )
    out = ["--out", tmp_path / "a.pt2", "--allow-import", "tests"]
    assert "'hybrid' model cannot be exported" in cli.refusal("export", model, *out)
    assert "Fine-tune it" in cli.refusal("export", "builtin:base", *out)
    assert "in a loop" in cli.refusal("export", model, *out, "--steps", 1000)
    assert ".onnx or .pt2" in cli.refusal("export", model, "--out", tmp_path / "a.pt")
    assert not (tmp_path / "a.pt2").exists()


def test_a_file_that_differs_from_its_model_is_not_written(cli, plane, tmp_path, monkeypatch):
    monkeypatch.setattr(
        export, "_pt2", lambda _: (b"", lambda given: torch.clone(given["history"][:, :1]))
    )
    done = cli.run("export", saved(tmp_path, plane, "fno"), "--out", tmp_path / "a.pt2")
    assert (done.returncode, (tmp_path / "a.pt2").exists()) == (1, False)
    assert "differs from it" in done.stderr
