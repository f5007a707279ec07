import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pdeloom import UsageError
from pdeloom.fields.coarsening import cell_average, face_average
from pdeloom.fields.constraints import constraint_for, supported_constraint
from pdeloom.fields.description import Description, Field, Grid
from pdeloom.fields.operators import curl, divergence

sizes, factors = st.integers(2, 6), st.integers(2, 4)


def describe(shape, fields, boundary="periodic", **more):
    grid = Grid(shape=shape, domain=[(0, 1)] * len(shape), boundary=[boundary] * len(shape))
    return Description(name="data", grid=grid, fields=fields, dt=1, **more)


def flow(shape=(4, 4), boundary="periodic", offsets=((1, 0.5), (0.5, 1)), conserved=True):
    fields = [
        Field(name=name, offset=offset, vector="velocity", conserved=conserved)
        for name, offset in zip("uv", offsets, strict=True)
    ]
    return describe(shape, fields, boundary, divergence_free=["velocity"])


def cells(shape=(4, 4), boundary="periodic", conserved=(True, True)):
    centre = [0.5] * len(shape)
    fields = [Field(name=f"q{i}", offset=centre, conserved=c) for i, c in enumerate(conserved)]
    return describe(shape, fields, boundary)


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def solenoidal(description):
    spacing = description.grid.spacing
    return curl(noise(2, 1, *description.grid.shape), spacing) * min(spacing) + noise(2, 2, 1, 1)


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("description", [flow((16, 24)), cells((16, 24))], ids=["curl", "flux"])
def test_64_steps_of_a_random_network_keep_the_invariants(description, bfloat16):
    constraint, spacing = constraint_for(description), description.grid.spacing
    weight = noise(constraint.update_channels, 2, 1, 1)
    x = start = solenoidal(description)
    with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
        for _ in range(64):
            x = constraint.update(x, torch.conv2d(x, weight).sin() / 8)
    rms = x.square().mean().sqrt()
    assert (x - start).std() > 0.1 * rms
    assert (x - start).mean((2, 3)).abs().max() < 1e-6 * rms
    if constraint.kind == "curl":
        assert min(spacing) * divergence(x, spacing).abs().max() < 1e-5 * rms


@given(sizes, sizes, factors, st.booleans())
def test_a_refined_velocity_has_no_divergence_and_with_the_mask_its_averages(nx, ny, factor, mask):
    description = flow((nx, ny))
    x, output = solenoidal(description), noise(2, 1, nx * factor, ny * factor, seed=1).bfloat16()
    fine = constraint_for(description).refine(x, output, factor, mask)
    assert divergence(fine, description.grid.spacing).abs().max() < 1e-4
    assert_close(fine.mean((2, 3)), x.mean((2, 3)))
    assert torch.allclose(face_average(fine, factor, 2), x, atol=1e-5) == mask


@given(st.lists(sizes, min_size=1, max_size=2), factors, st.sampled_from(["periodic", "wall"]))
def test_refined_cells_average_to_their_input(shape, factor, boundary):
    x, output = noise(3, 2, *shape), noise(3, 2, *(n * factor for n in shape), seed=1).bfloat16()
    fine = constraint_for(cells(shape, boundary)).refine(x, output, factor)
    assert_close(cell_average(fine, factor, len(shape)), x)


@given(st.lists(sizes, min_size=1, max_size=2), st.sampled_from(["periodic", "wall"]))
def test_only_the_conserved_fields_keep_their_totals(shape, boundary):
    constraint = constraint_for(cells(shape, boundary, conserved=(False, True, True)))
    x, output = noise(3, *shape), noise(constraint.update_channels, *shape, seed=1)
    change = constraint.update(x, output) - x
    assert_close(change[0], output[-1])
    assert_close(change[1:].flatten(1).sum(1), torch.zeros(2))
    assert change[1:].abs().max() > 0.01


@pytest.mark.parametrize("description", [flow((2, 3)), cells((2, 3), "wall", (False, True))])
def test_gradients_pass_through_a_constraint(description):
    constraint = constraint_for(description)
    x, step, detail = (
        noise(*shape).double().requires_grad_()
        for shape in (
            (2, 2, 3),
            (constraint.update_channels, 2, 3),
            (constraint.refine_channels, 4, 6),
        )
    )
    assert torch.autograd.gradcheck(constraint.update, (x, step))
    assert torch.autograd.gradcheck(constraint.refine, (x, detail, 2))


@pytest.mark.parametrize(
    ("description", "kind", "cause", "supported"),
    [
        (flow(), "flux", "do not lie at cell centres", "curl"),
        (flow(boundary="wall"), "curl", "not periodic", None),
        (flow(offsets=[(0.5, 0.5)] * 2), "curl", "not staggered", "flux"),
        (flow(conserved=False), "curl", "cannot change the mean", None),
        (cells(), "curl", "divergence-free", "flux"),
        (cells(boundary="open"), "flux", "boundary is 'open'", None),
        (cells(conserved=[False]), "flux", "marked as conserved", None),
        (cells(), "flx", "Did you mean 'flux'", "flux"),
    ],
)
def test_a_constraint_that_does_not_fit_is_refused(description, kind, cause, supported):
    assert supported_constraint(description) == supported
    with pytest.raises(UsageError, match=cause):
        constraint_for(description, kind)
