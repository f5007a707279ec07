"""Analytical solutions, mostly on grids and domains that are not square."""

import numpy as np
import pytest
from numpy import cos, exp, pi, sin
from numpy.testing import assert_allclose
from scipy.linalg import expm

from pdeloom import solve


def mesh(shape, domain, offset=(0.5, 0.5)):
    axes = zip(shape, domain, offset, strict=True)
    points = [low + (np.arange(n) + at) * (high - low) / n for n, (low, high), at in axes]
    return np.meshgrid(*points, indexing="ij")


def test_a_vorticity_mode_decays_at_the_viscous_rate():
    domain = [[0, 2], [-1, 2]]
    x, y = mesh((16, 27), domain, (0, 0))
    w = sin(pi * x) * cos(4 * pi * y / 3)
    result = solve("ns_vorticity", [w], [1, 1.37], domain, viscosity=0.02, forcing_amplitude=0)
    assert_allclose(result[1, 0], w * exp(-0.02 * 0.37 * (pi**2 + (4 * pi / 3) ** 2)), atol=1e-12)


@pytest.mark.parametrize("viscosity", [1e-3, 1.0])
def test_forced_vorticity_spins_up_from_rest(viscosity):
    x, y = mesh((16, 16), [[0, 1], [0, 1]], (0, 0))
    forcing, rate = 0.1 * (sin(2 * pi * (x + y)) + cos(2 * pi * (x + y))), 8 * pi**2 * viscosity
    result = solve("ns_vorticity", [0 * x], [0, 0.5], viscosity=viscosity)
    assert_allclose(result[1, 0], forcing * (1 - exp(-rate / 2)) / rate, rtol=1e-5, atol=1e-12)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_burgers_shock_moves_at_the_mean_of_its_two_sides(axis):
    shape, domain = np.roll([200, 4], axis), np.roll([[0, 4], [0, 1]], axis, 0)
    s = mesh(shape, domain)[axis]
    result = solve("burgers", [np.where(s < 2, 1.0, 0.2)], [0, 1], domain, diffusivity=0)[1, 0]
    exact = np.where(s < 2.6, s.clip(0.2, 1), 0.2)
    one_cell_of_the_jump = 0.8 / 200
    assert np.abs(result - exact).mean() < one_cell_of_the_jump


@pytest.mark.parametrize("axis", [0, 1])
def test_a_dam_breaks_into_stokers_plateau_which_leaves_through_the_edges(axis):
    shape, domain = np.roll([100, 4], axis), np.roll([[-1, 1], [0, 1]], axis, 0)
    s = mesh(shape, domain)[axis]
    h = np.where(s < 0, 2.0, 1.0)
    # The rarefaction gives u = 2(√2 - √h) and the bore u = (h - 1)√((h + 1)/2h), at gravity 1.
    depth = 1.45384
    speed = 2 * (2**0.5 - depth**0.5)
    result = solve("shallow_water", [h, 0 * h, 0 * h], [0, 0.4, 2], domain)
    assert_allclose(result[1, 0][np.abs(s) < 0.2], depth, rtol=3e-3)
    assert_allclose(result[1, 1 + axis][np.abs(s) < 0.2], depth * speed, rtol=1e-2)
    assert_allclose(result[2, 0], depth, rtol=2e-2)


def test_a_small_cosine_between_walls_follows_the_linearised_reaction():
    domain = [[0, 1], [0, 3]]
    x, y = mesh((24, 40), domain)
    mode, k2 = 1e-4 * cos(pi * x) * cos(2 * pi * y / 3), pi**2 + (2 * pi / 3) ** 2
    growth = expm(np.array([[1 - 0.01 * k2, -1], [1, -1 - 0.03 * k2]]))[:, 0]
    result = solve("reaction_diffusion", [mode, 0 * mode], [0, 1], domain, D1=0.01, D2=0.03, k=0)
    assert_allclose(result[1], growth[:, None, None] * mode, rtol=2e-3, atol=1e-9)


def test_a_small_ks_wave_grows_at_the_linear_rate():
    k = 2 * pi * 3 / 20
    u = 1e-8 * sin(k * np.arange(45) * 20 / 45)
    result = solve("kuramoto_sivashinsky", [u], [0, 1.234], [0, 20], nu=0.5)
    assert_allclose(result[1, 0], u * exp(1.234 * (k**2 - 0.5 * k**4)), atol=1e-14)


@pytest.mark.parametrize("limiter", [False, True])
def test_a_taylor_green_vortex_drifts_and_decays(limiter):
    domain = [[0, 2 * pi], [0, 4 * pi]]

    def exact(t):
        (xu, yu), (xv, yv) = (mesh((48, 64), domain, at) for at in ((1, 0.5), (0.5, 1)))
        shift, size = (1 - exp(-0.2 * t)) / 0.2, exp(-2 * 0.05 * t)
        u = 1 + size * sin(xu - shift) * cos(yu + shift / 2)
        v = -0.5 - size * cos(xv - shift) * sin(yv + shift / 2)
        return exp(-0.2 * t) * np.stack([u, v])

    coefficients = {"viscosity": 0.05, "drag": 0.2, "limiter": limiter}
    result = solve("incompressible", exact(0), [0, 1], domain, **coefficients)
    assert_allclose(result[1], exact(1), atol=1e-2)


@pytest.mark.parametrize(("axis", "drift"), [(0, 0.0), (1, 0.0), (0, 3.0), (1, -3.0)])
def test_sods_shock_tube_reaches_its_known_plateaus(axis, drift):
    shape, domain = np.roll([800, 4], axis), np.roll([[-1, 1], [0, 1]], axis, 0)
    s = mesh(shape, domain)[axis]
    rho, pressure = np.where(s < 0, 1, 0.125), np.where(s < 0, 1, 0.1)
    u0 = np.stack([rho, 0 * s, 0 * s, pressure / 0.4 + rho * drift**2 / 2])
    u0[1 + axis] = rho * drift
    result = solve("compressible", u0, [0, 0.2], domain, gamma=1.4)[1]
    for place, density in ((0.09, 0.42632), (0.27, 0.26557)):
        near = np.abs(s - place - 0.2 * drift) < 0.01
        assert_allclose(result[0][near], density, rtol=1e-2)
        assert_allclose((result[1 + axis] / result[0])[near] - drift, 0.92745, rtol=1e-2)


def test_viscosity_damps_a_shear_wave_and_a_sound_wave_in_a_gas():
    x, y = mesh((32, 48), [[0, 1], [0, 1]])
    wave, k2 = 1e-4 * sin(2 * pi * (x + y)), 8 * pi**2
    viscosities = {"gamma": 2, "shear_viscosity": 0.01, "bulk_viscosity": 0.02}

    shear = solve("compressible", [1 + 0 * x, wave, -wave, 0.5 + 0 * x], [0, 0.5], **viscosities)
    assert_allclose(shear[1, 1], wave * exp(-0.01 * k2 * 0.5), atol=1e-6)

    # The speed of sound is 1. After one period of the damped oscillator only the decay remains.
    damping = (4 / 3 * 0.01 + 0.02) * k2 / 2
    period = 2 * pi / (k2 - damping**2) ** 0.5
    sound = solve("compressible", [1 + 0 * x, wave, wave, 0.5 + 0 * x], [0, period], **viscosities)
    assert_allclose(sound[1, 1], wave * exp(-damping * period), atol=1e-6)
