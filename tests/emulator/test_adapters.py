import numpy as np
import pytest
import torch

from pdeloom.emulator.fine_tuning import adapt
from tests.evaluation.models import untrained
from tests.models.every_model import TINY
from tests.support import describe, waves

A, B, NEW = (describe(name, (8, 8)) for name in ("a", "b", "new"))


@pytest.mark.parametrize("name", ["lattice", "in_context"])
@pytest.mark.parametrize("sources", [[B], [A, B]], ids=["one", "mix"])
def test_a_new_source_starts_with_its_parents_input_and_output_layers(name, sources):
    torch.manual_seed(0)
    parent, wanted = (untrained(some, model=TINY[name], history=3) for some in (sources, [NEW]))
    for parameter in parent.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    child, history = adapt(parent, wanted.model_config, "b", print), waves(B, 1)[0, :3]
    for source in ("new", "b"):
        np.testing.assert_allclose(
            child.rollout(history, 1, source), parent.rollout(history, 1, "b"), atol=1e-4
        )
