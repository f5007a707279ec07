import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from pdeloom.fields.operators import divergence
from pdeloom.solvers.registry import SYSTEMS, grid_for


def draw(name, shape, seed=0, domain=None, **settings):
    equation = SYSTEMS[name].equation()
    grid = grid_for(equation, shape, domain)
    return SYSTEMS[name].initial(**settings).draw(np.random.default_rng(seed), equation, grid)


def test_the_random_field_has_the_standard_deviation_of_the_fno_benchmark():
    fields = np.stack([draw("reaction_diffusion", (32, 32), seed) for seed in range(600)])
    assert fields.std() == pytest.approx(0.262, rel=0.02)
    assert np.abs(fields.mean((2, 3))).max() < 1e-15
    assert abs(np.corrcoef(fields[:, 0].ravel(), fields[:, 1].ravel())[0, 1]) < 0.05


def test_a_finer_grid_only_adds_modes_to_the_random_field():
    coarse, fine = (
        np.fft.rfft2(draw("ns_vorticity", shape)[0], norm="forward")[:8, :8]
        for shape in ((16, 16), (40, 64))
    )
    assert_allclose(fine, coarse, atol=1e-15)


def test_every_radius_gives_another_dam_of_the_right_volume():
    depths = np.stack([draw("shallow_water", (64, 64), seed)[0] for seed in range(200)])
    assert len(np.unique(depths.sum((1, 2)))) == 200
    radii = np.sqrt((depths - 1).mean((1, 2)) * 25 / np.pi)
    assert (radii.min(), radii.max()) == pytest.approx((0.3, 0.7), abs=0.01)


@pytest.mark.parametrize("peak", [3, 6])
def test_filtered_noise_has_its_speed_and_its_spectrum_and_no_divergence(peak):
    fields = np.stack(
        [draw("incompressible", (96, 128), s, peak_wavenumber=peak) for s in range(30)]
    )
    assert_allclose(np.hypot(fields[:, 0], fields[:, 1]).max((1, 2)), 4.2)
    assert divergence(torch.from_numpy(fields), (1 / 96, 1 / 128)).abs().max() < 1e-10
    # Per unit of ln k, the energy is a Gaussian in ln k with its centre at ln(peak).
    energy = (np.abs(np.fft.fft2(fields)) ** 2).sum((0, 1))
    k = np.hypot.outer(np.fft.fftfreq(96, 1 / 96), np.fft.fftfreq(128, 1 / 128))
    assert np.exp(np.average(np.log(k[k > 0]), weights=energy[k > 0])) == pytest.approx(peak, 0.05)


def test_the_stirred_gas_has_its_mach_number_and_no_divergence():
    rho, mx, my, energy = draw("compressible", (32, 24), domain=[[0, 2], [0, 1]], mach=0.3)
    sound = np.sqrt(5 / 3 * 2 / 3 * (energy - (mx**2 + my**2) / 2) / rho)
    assert_allclose(np.hypot(mx, my).mean() / sound, 0.3)
    kx, ky = np.fft.fftfreq(32, 2 / 32)[:, None], np.fft.fftfreq(24, 1 / 24)
    assert np.abs(kx * np.fft.fft2(mx) + ky * np.fft.fft2(my)).max() < 1e-10
