import pytest
import torch
from torch._dynamo.utils import counters

from pdeloom.base.errors import UsageError
from pdeloom.base.storage import Location
from pdeloom.training.config_files import read_config
from pdeloom.training.dummy_data import dummy_emulator, random_batch
from pdeloom.training.engines.plain import Engine
from pdeloom.training.loop import stage_objective
from pdeloom.training.plan import UserOverrides
from pdeloom.training.resolving import resolve_config
from pdeloom.training.sources import DataEntry

PRESETS = ["lnop-quick", "lnop-transformer-quick", "hre-kf-quick"]


# Tracing alone finds a break in the graph. Generating the kernels takes a C++ compiler and minutes.
@pytest.mark.parametrize(
    "backend", ["eager", pytest.param(None, marks=pytest.mark.slow, id="as_in_training")]
)
@pytest.mark.parametrize("preset", PRESETS)
def test_a_default_model_compiles_whole_and_agrees_with_eager_mode(preset, backend, tmp_path):
    config = read_config(preset, UserOverrides(overrides=("precision=fp32",)))
    outline = DataEntry.of(config.data[0], Location.of(tmp_path)).outlines[0]
    config = resolve_config(config, [outline])
    torch.manual_seed(0)
    emulator, stage = dummy_emulator(config, [outline.description]), config.staged()[0]
    batch = random_batch(emulator, outline.description, stage := stage.replace(rollout=2), 2)
    objective = stage_objective(emulator, stage, False)

    def gradient():
        parts = torch.autograd.grad(objective(batch), trained, materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])

    trained = [parameter for parameter in emulator.parameters() if parameter.requires_grad]
    expected = gradient()
    torch.compiler.reset()
    counters.clear()
    Engine(objective, config.replace(compile=True), {})
    with torch.compiler.set_stance(force_backend=backend):
        found, graphs = gradient(), counters["stats"]["unique_graphs"]
        gradient()
    assert dict(counters["graph_break"]) == {}
    assert 0 < graphs == counters["stats"]["unique_graphs"]
    assert (found - expected).norm() / expected.norm() < 1e-5


def test_zero_3_is_refused():
    with pytest.raises(UsageError, match="zero_stage=2"):
        read_config("lnop-quick", UserOverrides(overrides=("compile=true", "zero_stage=3")))
