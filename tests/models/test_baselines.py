"""What is particular to each method, against mathematics or torch's own transforms."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pdeloom.data.recipe import read_recipe
from pdeloom.fields.operators import divergence
from pdeloom.models.baselines.dpot import _ComplexLinear
from pdeloom.models.interface import Context
from pdeloom.models.layers.fourier import SpectralConv
from pdeloom.models.registry import built_in
from tests.models.every_model import TINY
from tests.support import describe


def built(name, source, history=1, **changes):
    torch.manual_seed(0)
    model = built_in(TINY[name]["type"])(**TINY[name] | changes).build([source], history)
    count = len(source.fields)
    return model, Context(source, slice(0, count), torch.full((count,), 0.5))


@given(
    shape=st.lists(st.integers(2, 9), min_size=1, max_size=2).map(tuple),
    modes=st.tuples(st.integers(1, 5), st.integers(1, 6)),
    width=st.sampled_from([3, 16]),
)
def test_the_spectral_convolution_is_a_product_of_fft_modes(shape, modes, width):
    across, up = (modes[0] if len(shape) == 2 else 0), modes[1]
    layer, x = SpectralConv(width, (across, up)).double(), torch.randn(2, *shape, width).double()
    plane = x.view(2, *(1, *shape)[-2:], width)
    spectrum = torch.fft.rfft2(plane, dim=(1, 2))
    weights, mixed = torch.complex(*layer.spectrum.chunk(2, -1)), torch.zeros_like(spectrum)
    for row, kx in enumerate(range(-across, across) if across else [0]):
        for ky in range(min(up, spectrum.shape[2])):
            if -plane.shape[1] <= 2 * kx < plane.shape[1]:
                mixed[:, kx, ky] = spectrum[:, kx, ky] @ weights[row * up + ky]
    expected = torch.fft.irfft2(mixed, plane.shape[1:3], (1, 2))
    torch.testing.assert_close(layer(x), expected.view_as(x))


def test_dpots_real_pairs_multiply_as_complex_numbers():
    layer, modes = _ComplexLinear(2, 3), torch.randn(5, 6, dtype=torch.complex64)
    expected = modes @ torch.block_diag(*torch.complex(*layer.matrices))
    torch.testing.assert_close(layer(torch.view_as_real(modes)), torch.view_as_real(expected))


def test_dinos_code_is_the_one_that_gradient_descent_finds():
    model, context = built("dino", describe("a", (8, 8)))
    frame = torch.randn(1, 1, 8, 8)
    with torch.no_grad():
        state = model.encode(frame[None], context)
    code = torch.zeros(9, requires_grad=True)
    ridge = 1e-2 * state.basis.square().sum() / 9
    optimizer = torch.optim.LBFGS([code], max_iter=200, line_search_fn="strong_wolfe")

    def loss():
        optimizer.zero_grad()
        value = (state.basis @ code - frame).square().sum() + ridge * code.square().sum()
        value.backward()
        return value

    optimizer.step(loss)
    torch.testing.assert_close(state.codes[0, 0], code.detach(), atol=5e-3, rtol=0)


def test_latroll_keeps_a_staggered_flow_free_of_divergence_and_its_mean():
    source = read_recipe("id-quick", ["sources.id.grid=[16, 16]"]).sources["id"].description()
    model, context = built("latroll", source, factor=4)
    history = torch.randn(2, 1, 2, 16, 16)
    frame = model.read(model.step(model.encode(history, context)))
    assert divergence(frame, source.grid.spacing).abs().max() < 1e-4 * frame.std()
    torch.testing.assert_close(frame.mean((2, 3)), history[:, 0].mean((2, 3)))


def test_factformer_encodes_once_for_its_latent_steps():
    model, context = built("factformer", describe("a", (6, 4)), latent_steps=3)
    calls, state = [], model.encode(torch.randn(1, 1, 1, 6, 4), context)
    model.encoder.register_forward_hook(lambda *_: calls.append(step))
    for step in range(7):  # noqa: B007
        state = model.step(state)
    assert calls == [0, 3, 6]


@pytest.mark.parametrize(("name", "cells"), [("dilresnet", 1), ("sinenet", 4)])
def test_convolutional_models_commute_with_shifts_of_a_periodic_grid(name, cells):
    model, context = built(name, describe("a", (16, 8)))
    frames = torch.randn(2, 1, 1, 16, 8)
    shifted = model.read(model.step(model.encode(frames.roll((cells, cells), (3, 4)), context)))
    torch.testing.assert_close(
        shifted, model.read(model.step(model.encode(frames, context))).roll((cells, cells), (2, 3))
    )


@pytest.mark.parametrize("name", ["fno", "lattice", "dino"])
@pytest.mark.parametrize("offset", [0, 0.5])
def test_a_finer_grid_gets_nearly_the_same_change(name, offset):
    def change(size):
        source = describe("a", (size, size))
        source = source.replace(fields=[source.fields[0].replace(offset=(offset, offset))])
        return source, 2 * torch.pi * (torch.arange(size) + offset) / size

    (model, context), found = built(name, change(32)[0]), []
    for size in (32, 96):
        source, angle = change(size)
        frames = (angle.sin()[:, None] + angle.cos())[None, None, None]
        state = model.encode(frames, Context(source, context.rows, context.change))
        found.append(model.read(model.step(state)) - frames[0])
    first = 1 if offset else 0
    assert (found[1][..., first::3, first::3] - found[0]).norm() < 0.25 * found[0].norm()
