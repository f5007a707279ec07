import shutil
import sys
import uuid

import mlflow
import numpy as np
import pytest

import pdeloom
from tests.support import REPOSITORY, describe, wave_dataset

EXAMPLE = (REPOSITORY / "examples/small_conv.py").read_text()
QUICK = ["engine=plain", "steps=4", "history=2"]


@pytest.fixture
def write_model(tmp_path, monkeypatch):
    """Writes the example, with some text replaced, as a new module in the current folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])

    def write(*replacements):
        text, name = EXAMPLE, f"mine_{uuid.uuid4().hex[:8]}"
        for old, new in zip(replacements[::2], replacements[1::2], strict=True):
            assert old in text
            text = text.replace(old, new)
        (tmp_path / f"{name}.py").write_text(text)
        return name

    return write


@pytest.fixture
def data(tmp_path):
    return wave_dataset(tmp_path / "data", [describe("a", (8, 6))]).root.path


def test_a_saved_model_imports_its_code_only_when_allowed(cli, write_model, data, monkeypatch):
    module = write_model()
    own = [f"model.type={module}:SmallConv", "model.width=8"]
    done = cli.json("train", "lnop-quick", *own, *QUICK, "--data", data)
    start = pdeloom.open_dataset(data).trajectories()[0][:2]
    del sys.modules[module]

    for command in (
        ["evaluate", done["registered"], "--data", data],
        ["compare", done["model"], "--data", data],
        ["predict", done["model"], "--input", data, "--out", "out.npz"],
        ["train", "lnop-quick", "--init-from", done["model"], *QUICK, "--data", data],
        ["train", "--resume", done["run_id"]],
        ["train", "lnop-quick", "--resume", done["run_id"]],
    ):
        assert f"--allow-import {module}" in cli.refusal(*command)
    for other in ("mine", module[:-1], f"{module}.inner", ""):
        with pytest.raises(pdeloom.UsageError, match="trust"):
            pdeloom.load(done["model"], allow_import=other)
    with pytest.raises(pdeloom.UsageError, match="PDELOOM_ALLOW_IMPORT"):
        mlflow.pyfunc.load_model(done["registered"])
    assert cli.json("lineage", done["registered"])
    assert module not in sys.modules

    scores = cli.json("evaluate", done["registered"], "--data", data, "--allow-import", module)
    assert scores["sources"]["a"]["rel_l2"] == pytest.approx(done["sources"]["a"]["rel_l2"])
    expected = pdeloom.load(done["model"], allow_import=module).rollout(start, 2)
    monkeypatch.setenv("PDELOOM_ALLOW_IMPORT", f"other, {module}")
    served = mlflow.pyfunc.load_model(done["registered"]).predict(start, {"steps": 2})
    np.testing.assert_allclose(served, expected)


def test_a_built_in_name_allows_no_module_of_that_name(cli, write_model, data, tmp_path):
    shutil.move(tmp_path / f"{write_model()}.py", tmp_path / "lno.py")
    own = ["model.type=lno:SmallConv", "register_model=false"]
    model = cli.json("train", "lnop-quick", *own, *QUICK, "--data", data)["model"]
    del sys.modules["lno"]
    assert "trust" in cli.refusal("train", "lnop-quick", "--init-from", model, "--data", data)


def test_a_sweep_varies_its_settings(cli, write_model, data):
    own = [f"model.type={write_model()}:SmallConv", "space={model.width: [4, 8]}", "trials=2"]
    done = cli.json("sweep", "lnop-quick", *own, *QUICK, "--data", data)
    costs = {t["params"]["model.width"]: t["mflop_per_step"] for t in done["trials"]}
    assert costs[8] > 3 * costs[4]
    assert done["best"]["registered"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.widht=8", "Did you mean 'width'"),
        ("model.width=wide", "model.width: Input should be a valid integer"),
        ("model.type=MODULE:SmalConv", "Did you mean 'SmallConv'"),
        ("model.type=MODULE_2:SmallConv", "cannot be imported"),
        ("model.type=MODULE.py", "my_package.module:Class"),
        ("model.type=os:system", "derives from"),
    ],
)
def test_mistakes_are_named(cli, write_model, setting, message):
    module = write_model()
    assert message in cli.refusal("check", f"{module}:SmallConv", setting.replace("MODULE", module))


INIT, GELU = "        ndim = ", "x + gelu("


@pytest.mark.parametrize(
    ("check", "replacements"),
    [
        ("shapes", ["return frames[:, -1] + change.movedim(-1, 1)", "return change"]),
        ("independent samples", [GELU, "x - x.mean(0) + gelu("]),
        ("gradients", [INIT, f"        self.spare = nn.Linear(1, 1)\n{INIT}"]),
        ("learning", ["change.movedim(-1, 1)", "(change - change.detach()).movedim(-1, 1)"]),
        (
            "save and load",
            [
                INIT,
                f"        self.k = nn.init.normal_(Tensor(1))\n{INIT}",
                GELU,
                "x + self.k * gelu(",
            ],
        ),
    ],
)
def test_the_check_finds_each_fault(cli, write_model, check, replacements):
    done = cli.run("check", f"{write_model(*replacements)}:SmallConv", "model.width=8")
    assert done.returncode == 1
    assert f"16 x 16: {check} FAILED" in done.stdout


def test_the_example_passes_on_a_users_data(cli, write_model, data):
    assert cli.json("check", f"{write_model()}:SmallConv", "--data", data)["passed"]
