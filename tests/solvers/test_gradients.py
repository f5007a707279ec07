import pytest
import torch
from torch.autograd import gradcheck

from pdeloom import UsageError, solve
from pdeloom.solvers.equation import advance_fixed_steps
from pdeloom.solvers.registry import SYSTEMS, grid_for

RESTING = {"shallow_water": [1, 0, 0], "compressible": [1, 0, 0, 3]}
FORCED = {"viscosity": 0.02, "drag": 0.1, "forcing_amplitude": 0.5, "forcing_wavenumber": 2.0}
CASES = [
    ("ns_vorticity", {"viscosity": 0.01, "forcing_amplitude": 0.3}, {}),
    ("shallow_water", {"gravity": 1.5}, {}),
    ("burgers", {"diffusivity": 0.02}, {}),
    ("reaction_diffusion", {"D1": 0.01, "D2": 0.03, "k": 0.1}, {}),
    ("kuramoto_sivashinsky", {"nu": 0.7}, {}),
    ("incompressible", FORCED, {}),
    ("incompressible", FORCED, {"limiter": True}),
    ("compressible", {"gamma": 1.4}, {}),
    ("compressible", {"gamma": 1.4, "shear_viscosity": 0.01, "bulk_viscosity": 0.02}, {}),
    ("terms_1d", {"convection": 0.5, "dispersion": 1e-3, "u_reaction_uu": 0.3, "speed": 0.8}, {}),
    ("terms_2d", {"advection_x": 0.3, "diffusion": 0.01, "length": 0.9}, {"walls": "zero"}),
]


def start(name, coefficients):
    fields = SYSTEMS[name].equation(**coefficients).fields
    shape = (6, 5)[: len(fields[0].offset)]
    rest = torch.tensor(RESTING.get(name, [0] * len(fields))).view(-1, *[1] * len(shape))
    draws = torch.rand(2, len(fields), *shape, generator=torch.Generator().manual_seed(0)).double()
    return (rest + 0.4 * (draws - 0.5)).requires_grad_()


def pair(coefficients):
    """Another value for each of two trajectories."""
    return [torch.tensor([v, 1.3 * v]).double().requires_grad_() for v in coefficients.values()]


@pytest.mark.parametrize(("name", "coefficients", "options"), CASES)
def test_fixed_steps_have_the_gradients_of_finite_differences(name, coefficients, options):
    equation, u0 = SYSTEMS[name].equation(**coefficients, **options), start(name, coefficients)
    grid, before = grid_for(equation, u0.shape[2:]), u0.detach().clone()

    def step(u, *values):
        scheme = equation.discretise(grid, u, dict(zip(coefficients, values, strict=True)))
        return scheme.to_fields(advance_fixed_steps(scheme, scheme.to_state(u), 0.06, 2))

    assert gradcheck(step, (u0, *pair(coefficients)), fast_mode=True, atol=1e-7, rtol=1e-5)
    assert torch.equal(u0, before)


@pytest.mark.parametrize(("name", "coefficients", "options"), CASES)
def test_solve_is_differentiable_with_per_trajectory_coefficients(name, coefficients, options):
    def solved(u, *values):
        return solve(
            name, u, [0, 0.17, 0.41], **dict(zip(coefficients, values, strict=True)), **options
        )

    u0, values = start(name, coefficients), pair(coefficients)
    # Over this many steps, a larger difference would cross one of the limiters' kinks.
    assert gradcheck(solved, (u0, *values), eps=1e-9, fast_mode=True, atol=1e-5, rtol=1e-4)
    apart = [solved(u0[n], *(value[n].item() for value in values)) for n in range(2)]
    torch.testing.assert_close(solved(u0, *values), torch.stack(apart), rtol=0, atol=1e-12)


def test_the_decay_of_a_wave_has_its_known_derivative_by_the_viscosity():
    x = torch.arange(8).double() / 8
    wave = torch.sin(2 * torch.pi * x).expand(1, 8, 8)
    viscosity = torch.tensor(0.01, dtype=torch.float64, requires_grad=True)
    last = solve("ns_vorticity", wave, [0, 2], viscosity=viscosity, forcing_amplitude=0)[-1]
    last[0, 0, 2].backward()
    rate = 2 * (2 * torch.pi) ** 2
    assert viscosity.grad.item() == pytest.approx(-rate * torch.e ** (-rate * 0.01), rel=1e-9)


@pytest.mark.parametrize(
    ("values", "message"),
    [([0.1, -0.1], "greater than or equal to 0"), ([0.1] * 3, "3 values for 2")],
)
def test_a_tensor_of_coefficients_is_checked(values, message):
    with pytest.raises(UsageError, match=message):
        solve("burgers", torch.ones(2, 1, 4, 4), [0, 1], diffusivity=torch.tensor(values))
