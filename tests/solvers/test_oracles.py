import json
from pathlib import Path

import numpy as np
import pytest
import torch

from pdeloom import solve

ORACLES = Path(__file__).parents[1] / "oracles"
CASES = [
    ("ns_vorticity", "ns_vorticity", {}),
    ("shallow_water", "shallow_water", {}),
    ("burgers", "burgers", {}),
    ("burgers_shock", "burgers", {}),
    ("reaction_diffusion", "reaction_diffusion", {}),
    ("kuramoto_sivashinsky", "kuramoto_sivashinsky", {}),
    ("kolmogorov", "incompressible", {}),
    ("kolmogorov", "incompressible", {"limiter": True}),
    ("decaying_turbulence", "incompressible", {}),
    ("decaying_turbulence", "incompressible", {"limiter": True}),
    ("compressible", "compressible", {}),
]


@pytest.mark.parametrize(("oracle", "equation", "options"), CASES)
def test_a_solver_agrees_with_another_program(oracle, equation, options):
    """It runs on a GPU where there is one. With `pytest -s` it prints the errors."""
    stored = np.load(ORACLES / f"{oracle}.npz")
    meta = json.loads(str(stored["meta"]))
    truth = torch.from_numpy(stored["u"]).to("cuda" if torch.cuda.is_available() else "cpu")

    result = solve(
        equation, truth[0], stored["t"], domain=meta["domain"], **meta["coefficients"], **options
    )

    error = float((result[-1] - truth[-1]).norm() / truth[-1].norm())
    print(f"\n{oracle} {options or ''}: {error:.2g}, tolerance {meta['tolerance']}")
    assert result.shape == truth.shape
    assert error < meta["tolerance"]
