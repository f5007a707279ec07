"""Derivatives of a rollout, against finite differences."""

import numpy as np
import pytest
import torch
from torch import func

import pdeloom
from pdeloom.emulator import stepper
from pdeloom.fields.description import Input
from pdeloom.models.layers import linear
from tests.models.every_model import TINY
from tests.models.test_every_model import stages
from tests.models.test_hybrid import model_of
from tests.support import describe, make_plan, wave_dataset

NAMES = ["lattice", "lno", "fno", "hre"]


@pytest.fixture(autouse=True)
def onednn(monkeypatch):
    """As on AMD with AVX-512, and for products of any size."""
    monkeypatch.setattr(linear, "_onednn_is_faster", torch.backends.mkldnn.is_available)
    monkeypatch.setattr(linear, "_WORTHWHILE", 0)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    source = describe("a", (8, 8), inputs=[Input(name="kappa")])
    return wave_dataset(tmp_path_factory.mktemp("gradients") / "data", [source])


@pytest.fixture
def case(request, data, tmp_path):
    name = getattr(request, "param", "lattice")
    model = model_of(make_plan(tmp_path, data, model=TINY[name], stages=stages(name)))
    return model, torch.from_numpy(np.stack(data.trajectories(split="train"))[:, :2])


def energy_of(model):
    return lambda start, kappa: model.rollout(start, 2, inputs={"kappa": kappa}).pow(3).mean()


def difference(function, h=0.02):
    return (8 * (function(h) - function(-h)) - function(2 * h) + function(-2 * h)) / (12 * h)


@pytest.mark.parametrize("case", NAMES, indirect=True)
def test_first_and_second_derivatives_match_differences_and_torch_func(case):
    model, (start, toward, *_) = case
    energy, kappa, toward = energy_of(model), torch.tensor(0.3), 0.2 * toward * start

    def gradient(x, again=False):
        return torch.autograd.grad(energy(x := x.requires_grad_(), kappa), x, create_graph=again)[0]

    slope = difference(lambda h: energy(start + h * toward, kappa))
    near = {"rtol": 0.02, "atol": 2e-5}
    torch.testing.assert_close((gradient(start.clone()) * toward).sum(), slope, **near)
    by_kappa = difference(lambda h: energy(start, kappa + h))
    torch.testing.assert_close(func.grad(energy, 1)(start, kappa), by_kappa, **near)
    forward = func.jvp(lambda x: energy(x, kappa), (start,), (toward,))[1]
    torch.testing.assert_close(forward, slope, **near)

    bend = difference(lambda h: gradient(start + h * toward))
    (twice,) = torch.autograd.grad((gradient(x := start.clone(), True) * toward).sum(), x)
    mixed = func.jvp(lambda x: func.grad(energy)(x, kappa), (start,), (toward,))[1]
    for found in (twice, mixed):
        assert (found - bend).norm() < 0.02 * bend.norm()


def test_a_products_second_derivative_is_torchs_own():
    a, b = (
        torch.randn(6, 6, generator=torch.Generator().manual_seed(n)).requires_grad_()
        for n in (0, 1)
    )
    found = []
    for product in (linear.matmul, torch.mm):
        (slope,) = torch.autograd.grad(product(a, b).tanh().sum(), a, create_graph=True)
        found.append(torch.autograd.grad(slope.square().sum(), (a, b)))
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)


def test_a_batch_in_pieces_and_under_vmap_is_its_members(case, monkeypatch):
    (model, starts), kappas = case, torch.linspace(-1, 1, 12)

    def rollout(start, kappa):
        return model.rollout(start, 3, inputs={"kappa": kappa})

    alone = torch.stack([rollout(*one) for one in zip(starts, kappas, strict=True)])
    monkeypatch.setitem(stepper._POINTS_AT_ONCE, "cpu", 5 * 64)
    torch.testing.assert_close(rollout(starts, kappas), alone)
    torch.testing.assert_close(func.vmap(rollout)(starts, kappas), alone)
    starts[7, 0, 0, 0, 0] = torch.nan
    with pytest.raises(pdeloom.UsageError, match="NaN"):
        func.vmap(rollout)(starts, kappas)


def test_the_pretrained_model_has_a_jacobian():
    model, x = pdeloom.load("builtin:base"), torch.arange(32) * torch.pi / 16
    start = torch.stack([torch.sin(x - 0.1 * t) for t in range(4)])[:, None]
    forward, backward = (
        way(lambda u: model.rollout(u, 1))(start) for way in (func.jacfwd, func.jacrev)
    )
    assert (forward - backward).norm() < 1e-3 * backward.norm()
