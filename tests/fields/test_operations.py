import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import interpolate
from torch.testing import assert_close

from pdeloom import UsageError
from pdeloom.fields.coarsening import cell_average, coarsen, coarsen_description, face_average
from pdeloom.fields.description import Description, Field, Grid
from pdeloom.fields.interpolation import interpolate_cells, interpolate_faces, repeat_cells
from pdeloom.fields.operators import curl, divergence, flux_update, vorticity
from pdeloom.fields.resampling import resample
from tests.support import describe

shapes = st.lists(st.integers(1, 5), min_size=1, max_size=2)
factors = st.integers(1, 4)

MIXED = Description(
    name="mixed",
    grid=Grid(shape=(8, 12), domain=((0, 1), (-1, 2)), boundary=("periodic", "periodic")),
    fields=(
        Field(name="u", offset=(1, 0.5), vector="velocity", conserved=True),
        Field(name="v", offset=(0.5, 1), vector="velocity", conserved=True),
        Field(name="dye", offset=(0.5, 0.5), conserved=True),
        Field(name="w", offset=(0, 0), conserved=True),
        Field(name="odd", offset=(0.25, 0.5)),
    ),
    dt=1,
    divergence_free=("velocity",),
)


def noise(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("prefix", ["", "solenoidal_"])
def test_face_averages_and_divergences_match_jax_cfd(prefix):
    stored = np.load(Path(__file__).parents[1] / "oracles" / "staggered_ops.npz")
    fine, coarse, div_fine, div_coarse = (
        torch.from_numpy(stored[prefix + key])
        for key in ("fine", "coarse", "div_fine", "div_coarse")
    )
    assert_close(face_average(fine, 4, 2), coarse, rtol=0, atol=1e-12)
    assert_close(divergence(fine, [math.tau / 32] * 2)[0], div_fine, rtol=0, atol=1e-12)
    assert_close(divergence(coarse, [math.tau / 8] * 2)[0], div_coarse, rtol=0, atol=1e-12)


@given(shapes, factors)
def test_the_coarse_divergence_is_the_cell_average_of_the_fine_one(shape, factor):
    ndim, spacing = len(shape), np.array([0.3, 0.7][: len(shape)])
    fine = noise(3, ndim, *(n * factor for n in shape))
    assert_close(
        divergence(face_average(fine, factor, ndim), spacing * factor),
        cell_average(divergence(fine, spacing), factor, ndim),
    )


@given(shapes, factors)
def test_interpolated_faces_keep_their_averages_and_their_divergence(shape, factor):
    ndim, coarse = len(shape), noise(3, len(shape), *shape)
    fine = interpolate_faces(coarse, factor, ndim)
    assert_close(face_average(fine, factor, ndim), coarse)
    assert_close(
        divergence(fine, [1] * ndim),
        repeat_cells(divergence(coarse, [factor] * ndim), factor, ndim),
    )


@given(shapes, factors, st.booleans())
def test_cell_interpolation_matches_torchs(shape, factor, periodic):
    x, ndim = noise(2, 3, *shape), len(shape)
    # The middle one of three copies sees its periodic neighbours.
    tiled = x.repeat(1, 1, *[3 if periodic else 1] * ndim)
    expected = interpolate(tiled, scale_factor=factor, mode=("linear", "bilinear")[ndim - 1])
    if periodic:
        expected = expected[(..., *(slice(n * factor, 2 * n * factor) for n in shape))]
    assert_close(interpolate_cells(x, factor, [periodic] * ndim), expected)


def test_the_curl_of_a_wave_is_its_velocity_and_has_its_vorticity():
    hx, hy = math.tau / 200, math.tau / 300
    x, y = torch.arange(1, 201.0).double()[:, None] * hx, torch.arange(1, 301.0).double() * hy
    potential = (x.sin() * (2 * y).sin())[None]
    velocity = curl(potential, (hx, hy))
    exact = [2 * x.sin() * (2 * y - hy).cos(), -(x - hx / 2).cos() * (2 * y).sin()]
    assert_close(velocity, torch.stack(exact), rtol=0, atol=1e-3)
    assert_close(vorticity(velocity, (hx, hy)), 5 * potential, rtol=0, atol=1e-3)
    assert divergence(velocity, (hx, hy)).abs().max() < 1e-10


def test_a_flux_moves_an_amount_to_the_next_cell_but_not_through_a_wall():
    x, flux = torch.zeros(1, 3), torch.tensor([[1.0, 0.0, 4.0]])
    assert flux_update(x, flux, [True]).tolist() == [[3, 1, -4]]
    assert flux_update(x, flux, [False]).tolist() == [[-1, 1, 0]]


@pytest.mark.parametrize("factor", [1, 2, 4])
def test_coarsened_fields_lie_where_their_description_says(factor):
    def ramps(description):
        places = [
            [description.grid.positions(a, f.offset[a]) for a in (0, 1)] for f in description.fields
        ]
        return torch.from_numpy(np.stack([np.add.outer(x, 10 * y) for x, y in places]))

    assert_close(coarsen(ramps(MIXED), MIXED, factor), ramps(coarsen_description(MIXED, factor)))


def test_a_coarsened_description_claims_only_the_invariants_that_survive():
    def conserved(description):
        return [f.name for f in coarsen_description(description, 2).fields if f.conserved]

    assert conserved(MIXED) == ["u", "v", "dye"]
    assert conserved(MIXED.replace(divergence_free=())) == ["dye"]
    collocated = MIXED.replace(fields=[f.replace(offset=(0.5, 0.5)) for f in MIXED.fields])
    assert coarsen_description(MIXED, 2).divergence_free == ("velocity",)
    assert coarsen_description(collocated, 2).divergence_free == ()


def test_a_grid_that_cannot_be_coarsened_is_refused():
    with pytest.raises(UsageError, match=r"factor of 3 does not divide.*1, 2, 4\."):
        coarsen(noise(*MIXED.frame_shape), MIXED, 3)
    uneven = MIXED.grid.replace(coordinates=([(i / 8) ** 2 for i in range(8)], None))
    with pytest.raises(UsageError, match="unevenly"):
        coarsen_description(MIXED.replace(grid=uneven), 2)


@pytest.mark.parametrize("offset", [0, 0.5, 1])
def test_a_ramp_survives_coarsening_and_interpolation_at_any_offset(offset):
    source = describe("a", (16,), boundary="wall")
    source = source.replace(fields=[source.fields[0].replace(offset=(offset,))])
    ramp = torch.from_numpy(source.grid.positions(0, offset))[None]
    restored = resample(resample(ramp, source, 1, 4), source, 4, 1)
    torch.testing.assert_close(restored[:, 4:-4], ramp[:, 4:-4])
