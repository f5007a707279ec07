import re
from itertools import count

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pdeloom.data.audit.scan import Scan
from pdeloom.data.audit.source import Audit, audit_dataset
from pdeloom.data.generation import generate
from pdeloom.data.manifest import Clip
from pdeloom.data.recipe import read_recipe
from pdeloom.data.statistics import summarise
from pdeloom.data.writer import write_arrays
from pdeloom.fields.description import Description, Field, Grid


def described(values, boundary="unknown", fields=None, **more):
    shape = values.shape[3:]
    grid = Grid(shape=shape, domain=((0, 1),) * len(shape), boundary=(boundary,) * len(shape))
    centre = (0.5,) * len(shape)
    fields = fields or [Field(name=f"f{i}", offset=centre) for i in range(values.shape[2])]
    return Description(name="s", grid=grid, fields=fields, dt=1, **more)


def audited(values, test=1, reads=None, **settings):
    """Messages by kind, with the last trajectories as the test split."""
    values = np.float32(values)
    scan = Scan(described(values, **settings), values.shape[1])
    scan.add(values)

    def pieces(clip):
        if reads is not None:
            next(reads)
        yield values[clip.trajectory, clip.start : clip.stop]

    clips = [Clip(n, 0, values.shape[1]) for n in range(len(values))]
    findings = Audit(scan, pieces).findings({"train": clips[:-test], "test": clips[-test:]})
    return {finding.kind: finding.message for finding in findings}


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


scales = st.integers(-25, 25).map(lambda power: 10.0**power)


@given(scales, st.sampled_from([0, 1e3]))
def test_copies_are_told_from_near_copies_at_any_scale(scale, mean):
    values = noise(20, 5, 2, 48) * [[1], [1e-6]] + [[mean], [0]]
    assert audited(scale * values) == {}
    values[19] = values[3] * (1 + 1e-7 * np.sign(noise(5, 2, 48, seed=1)))
    values[8] = values[7]
    values[12] = values[2] + 4e-3 * noise(5, 2, 48, seed=2) * [[1], [1e-6]]
    found = audited(scale * values)
    assert set(found) == {"leakage", "duplicate", "near_duplicate"}
    assert "3 (train) = 19 (test)" in found["leakage"]
    assert "7 (train) = 8 (train)" in found["duplicate"]
    distance = re.search(r"2 \(train\) and 12 \(train\) at ([\d.]+\d)", found["near_duplicate"])[1]
    assert float(distance) == pytest.approx(4e-3, rel=0.15)


def test_one_changed_value_is_not_a_duplicate():
    values = noise(4, 10, 1, 200, 100)
    values[3] = values[0]
    values[3, 9, 0, 199, 99] += 1e-4
    found = audited(values)
    assert set(found) == {"near_duplicate", "leakage"}
    assert "9 test frames also occur in another split" in found["leakage"]


def dam_breaks(thresholded, size=64):
    centres = (np.arange(size) + 0.5) * 5 / size - 2.5
    distance = np.hypot(*np.meshgrid(centres, centres))
    radii = np.array([np.random.default_rng(seed).uniform(0.3, 0.7) for seed in range(1000)])
    inside = radii[:, None, None] - distance
    depth = 1 + (inside >= 0 if thresholded else np.clip(0.5 + inside * size / 5, 0, 1))
    # Any deterministic step will do: equal starts give equal trajectories.
    later = sum(np.roll(depth, shift, axis) for shift in (-1, 1) for axis in (1, 2)) / 4
    return np.stack([depth, later], 1)[:, :, None]


def test_a_dam_break_thresholded_as_in_pdebench_leaks_and_a_smooth_one_does_not():
    found = audited(dam_breaks(thresholded=True), test=100)
    assert "100 of 100 test" in found["leakage"]
    assert max(map(len, found.values())) < 400
    assert set(audited(dam_breaks(thresholded=False), test=100)) == {"near_duplicate"}


@pytest.mark.parametrize("spread", [0, 3e-6, 1e-4, 1], ids=["equal", "almost", "near", "apart"])
def test_reads_grow_with_the_trajectories_and_not_with_their_pairs(spread):
    reads = count()
    audited(noise(1, 3, 1, 16) + spread * noise(500, 3, 1, 16, seed=1), reads=reads)
    assert next(reads) <= 10 * 500


@given(scales)
def test_bad_values_are_named_with_trajectory_and_frame(scale):
    values = noise(6, 8, 3, 16)
    values[:, :, 2] = 3
    values[1, 5:, 0, 3] = np.inf
    values[4, 2, 1, 0] = 1e7
    found = audited(scale * values)
    assert set(found) == {"non_finite", "absurd", "constant"}
    assert "'f0' is not finite in 1 trajectory: trajectory 1, frame 5" in found["non_finite"]
    assert "trajectory 4, frame 2" in found["absurd"]
    assert "'f2' is constant" in found["constant"]


@pytest.mark.parametrize("growth", [np.exp(-np.arange(30.0)), 1 / (1 + np.exp(20 - np.arange(30)))])
def test_decay_and_saturating_growth_are_not_absurd(growth):
    assert audited(noise(3, 1, 1, 16) * growth[:, None, None]) == {}


def test_a_trajectory_that_never_changes():
    values = noise(5, 4, 1, 8)
    values[2] = 0
    assert "trajectory 2" in audited(values)["constant"]


@pytest.mark.parametrize("place", ["upper", "lower", "spectral"])
def test_a_claim_of_zero_divergence_is_checked(place):
    a = noise(3, 4, 13, 9)
    if place == "spectral":
        kx, ky = np.meshgrid(*(np.fft.fftfreq(n, 1 / n) for n in (13, 9)), indexing="ij")
        u, v = (np.fft.ifft2(1j * k * np.fft.fft2(a)).real for k in (ky, -kx))
    else:
        shift = 1 if place == "upper" else -1
        u, v = 9 * (a - np.roll(a, shift, 3)), -13 * (a - np.roll(a, shift, 2))
    face = {"upper": 1, "lower": 0, "spectral": 0.5}[place]
    offsets = {"u": (face, 0.5), "v": (0.5, face)}
    fields = [Field(name=name, offset=offset, vector="w") for name, offset in offsets.items()]
    settings = {"boundary": "periodic", "fields": fields, "divergence_free": ["w"]}
    assert audited(np.stack([u, v], 2), **settings) == {}
    u[1, 2, 5, 5] += 10
    assert "trajectory 1, frame 2" in audited(np.stack([u, v], 2), **settings)["constraint"]


def test_claims_of_conservation_and_of_periodicity_are_checked():
    values = noise(3, 5, 1, 32)
    values += 2 - values.mean(-1, keepdims=True)
    fields = [Field(name="mass", offset=(0.5,), conserved=True)]
    assert audited(values, boundary="periodic", fields=fields) == {}
    assert "periodic" in audited(values + np.arange(32), boundary="periodic")["constraint"]
    values[2, 3] *= 1.01
    assert "trajectory 2, frame 3" in audited(values, fields=fields)["constraint"]


def test_a_stored_dataset_is_audited_across_lengths_and_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setattr("pdeloom.data.audit.source._BLOCK_BYTES", 200)
    values = np.float32(noise(6, 9, 1, 16))
    splits = {"train": values[:5], "test": values[4:, :7]}
    (finding,) = audit_dataset(write_arrays(tmp_path / "d", [(described(values), splits)]))
    assert finding.kind == "leakage"
    assert "1 of 2 test" in finding.message


DAM_BREAK = """
sources:
  dam: {equation: shallow_water, grid: [32, 32], dt: 0.05, frames: 3, train: 90, test: 10}
"""


def test_generate_audits_and_our_dam_break_does_not_leak(cli, tmp_path):
    (tmp_path / "dam.yaml").write_text(DAM_BREAK)
    generate(read_recipe(str(tmp_path / "dam.yaml")), tmp_path / "data")
    result = cli.json("generate", tmp_path / "dam.yaml", "--out", tmp_path / "data")
    assert {finding["kind"] for finding in result["findings"]} == {"near_duplicate"}


@given(scales, st.sampled_from([0, 1e4]))
def test_summaries_match_float64(scale, mean):
    frames = np.float32(scale * (mean + noise(40, 2, 3000)))
    exact = np.float64(frames)
    change = np.square(np.diff(exact, axis=0)).mean(-1)
    got = summarise(frames[1:], frames[0])
    assert_allclose(got[..., 0], exact[1:].mean(-1), atol=1e-6 * scale)
    expected = [exact[1:].var(-1), change, exact[1:].min(-1), exact[1:].max(-1)]
    assert_allclose(got[..., 1:5], np.stack(expected, -1), rtol=1e-5)
