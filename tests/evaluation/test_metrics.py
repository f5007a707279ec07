import math

import numpy as np
import pytest
import torch
from scipy.stats import pearsonr

from pdeloom.evaluation.metrics import correlation
from pdeloom.evaluation.physics import divergence_error, drift, energy_spectrum
from tests.models.hre_support import conserving, frames_of, staggered
from tests.support import describe


def test_correlation_is_scipys():
    a, b = np.random.default_rng(0).normal(3, 1, (2, 4, 50))
    found = correlation(torch.tensor(a), torch.tensor(a + b))
    assert found.numpy() == pytest.approx(pearsonr(a, a + b, axis=1).statistic)


def test_correlation_of_constant_and_non_finite_frames_is_not_nan():
    wave, zero = torch.arange(5.0), torch.zeros(5)
    pairs = [(zero, zero), (zero + 0.1, zero), (wave, zero), (zero, wave), (wave / 0, wave)]
    assert [correlation(*pair).item() for pair in pairs] == [1, 1, 0, 0, 0]


def test_a_wave_puts_a_quarter_of_its_squared_height_in_its_own_shell():
    grid = describe("plane", (16, 12)).grid
    x, y = np.meshgrid(grid.positions(0, 0.5), grid.positions(1, 0.5), indexing="ij")
    frame = 2 * np.sin(2 * np.pi * (3 * x + 4 * y)) + 3
    spectrum = energy_spectrum(torch.tensor(frame)[None, None], grid)[0, 0].numpy()
    expected = np.zeros_like(spectrum)
    expected[[0, 5]] = 9 / 2, 4 / 4
    assert spectrum == pytest.approx(expected, abs=1e-12)


def test_a_wall_does_not_leak_into_the_spectrum():
    grid = describe("line", (32,), boundary="wall").grid
    half_waves = torch.tensor(np.cos(3 * np.pi * grid.positions(0, 0.5)))
    spectrum = energy_spectrum(half_waves[None, None], grid)[0, 0]
    assert spectrum.max().item() == pytest.approx(1 / 4)
    assert spectrum.sum().item() == pytest.approx(1 / 4)


def test_divergence_is_rounding_for_a_curl_and_the_size_of_a_single_jet():
    source = staggered((8, 8))
    assert divergence_error(torch.tensor(frames_of(source, 1)[0]).double(), source) < 1e-6
    jet = torch.zeros(1, 2, 8, 8, dtype=torch.float64)
    jet[0, 0, 3, 3] = 5
    assert divergence_error(jet, source).item() == pytest.approx(math.sqrt(128))


def test_drift_looks_at_conserved_fields_only():
    source, start = conserving((4,)), torch.ones(1, 3, 4, dtype=torch.float64)
    moved = start * torch.tensor([1, 100, 0.75])[:, None]
    assert drift(moved, start, source).item() == pytest.approx(0.25)
