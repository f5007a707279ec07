"""HRE and mUnet with random weights: shapes, symmetries, invariants and refusals."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pdeloom.base.errors import UsageError
from pdeloom.evaluation.cost import mflop_per_step
from pdeloom.fields.coarsening import coarsen, coarsen_description
from pdeloom.launch.request import make_request
from pdeloom.models.interface import Context
from pdeloom.models.layers.coordinates import PlaceEmbedding
from pdeloom.models.wrappers.coarse import MunetSettings
from pdeloom.models.wrappers.latent import HreSettings
from pdeloom.training.plan import UserOverrides
from tests.models.hre_support import conserving, frames_of, random_emulator, staggered

PAPER_BLOCK = {"blocks": 2, "depthwise_kernel": 7, "kernels": [3, 3], "gated": False}
PROCESSORS = [
    {"widths": [8, 10, 12]},
    {"widths": [8, 8], "attention": True, **PAPER_BLOCK},
    {"type": "dilated_resnet", "width": 8, "blocks": 2, "dilations": [1, 4]},
]
SOURCES = {
    "line": conserving((48,)),
    "box": conserving((24, 16)),
    "walls": conserving((24, 16), "wall"),
    "staggered": staggered((24, 16)),
}


def departures(source, start, frames):
    """The change of each conserved mean, and h·max|div|, over the fields' RMS."""
    start, frames = start.astype(np.float64), frames.astype(np.float64)
    space, rms = tuple(range(-source.grid.ndim, 0)), np.sqrt(np.mean(frames**2))
    conserved = [field.conserved for field in source.fields]
    found = [np.abs(frames.mean(space) - start.mean(space))[:, conserved].max() / rms]
    if source.divergence_free:
        (hx, hy), u, v = source.grid.spacing, frames[:, 0], frames[:, 1]
        divergence = (u - np.roll(u, 1, -2)) / hx + (v - np.roll(v, 1, -1)) / hy
        found.append(min(hx, hy) * np.abs(divergence).max() / rms)
    return found


@pytest.mark.parametrize("bfloat16", [False, True], ids=["float32", "bfloat16"])
@pytest.mark.parametrize("decoder_factor", [None, 1])
@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_64_steps_keep_totals_and_divergence_at_rounding(source, decoder_factor, bfloat16):
    emulator = random_emulator([source], factor=4, decoder_factor=decoder_factor)
    start = frames_of(source, 1)[0]
    with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
        # Random weights wander further than `rollout` accepts.
        frames = torch.cat(list(emulator.stepper().frames(torch.tensor(start)[None], 64))).numpy()
    assert np.std(frames[-1] - frames[0]) > 0.5 * np.std(start)
    assert max(departures(source, start, frames)) < 1e-5


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_without_its_constraint_a_model_drifts(source):
    start = frames_of(source, 1)[0]
    frames = random_emulator([source], factor=4, constraint="none").rollout(start, 8)
    assert min(departures(source, start, frames)) > 1e-3


@given(
    data=st.data(),
    kind=st.sampled_from(["periodic", "wall", "staggered"]),
    cells=st.lists(st.integers(1, 5), min_size=1, max_size=2),
    factor=st.sampled_from([2, 3, 4, 6]),
    latents=st.sampled_from([0, 1, 5]),
    history=st.integers(1, 3),
    processor=st.sampled_from(PROCESSORS),
    bfloat16=st.booleans(),
)
def test_a_decoded_rollout_coarsens_to_the_coarse_one(
    data, kind, cells, factor, latents, history, processor, bfloat16
):
    finer = st.sampled_from([r for r in range(1, factor) if factor % r == 0])
    reads, decodes = data.draw(finer), data.draw(finer)
    shape = tuple(factor * n for n in cells)
    source = staggered((shape[0], shape[-1])) if kind == "staggered" else conserving(shape, kind)
    factors = {"factor": factor, "encoder_factor": reads, "decoder_factor": decodes}
    emulator = random_emulator([source], history, latents=latents, processor=processor, **factors)
    start, stepper = torch.from_numpy(frames_of(source, 2, history)), emulator.stepper()
    with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
        fine, coarse = (torch.stack([*stepper.frames(start, 2, factor=r)]) for r in (None, factor))
    decoded = coarsen_description(source, decodes)
    assert fine.shape == (2, 2, *decoded.frame_shape)
    torch.testing.assert_close(coarsen(fine, decoded, factor // decodes), coarse, atol=5e-6, rtol=0)


def test_an_unmasked_decoder_keeps_the_invariants_but_not_the_face_averages():
    source = SOURCES["staggered"]
    emulator = random_emulator([source], factor=4, decoder_factor=1, mask_corners=False)
    start = torch.from_numpy(frames_of(source, 1))
    fine, coarse = (next(emulator.stepper().frames(start, 1, factor=r)) for r in (1, 4))
    assert max(departures(source, start[0].numpy(), fine.numpy())) < 1e-5
    assert (coarsen(fine, source, 4) - coarse).abs().max() > 1e-3


@pytest.mark.parametrize(("latents", "sees"), [(3, True), (0, False)])
def test_only_latents_carry_what_coarsening_loses(latents, sees):
    source = SOURCES["line"]
    emulator, start = random_emulator([source], factor=4, latents=latents), frames_of(source, 1)[0]
    ripple = np.resize(np.float32([1, -1]), 48)
    gap = np.abs(emulator.rollout(start + ripple, 2) - emulator.rollout(start, 2)).max()
    assert gap > 1e-2 if sees else gap < 1e-5


@pytest.mark.parametrize("processor", PROCESSORS)
def test_shifting_a_periodic_start_shifts_the_prediction(processor):
    source = staggered((16, 24))
    settings = {"factor": 2, "decoder_factor": 1, "processor": processor, "positions": False}
    emulator = random_emulator([source], **settings)
    start = frames_of(source, 1)[0]
    shifted = emulator.rollout(np.roll(start, (8, 16), (2, 3)), 2)
    expected = np.roll(emulator.rollout(start, 2), (8, 16), (2, 3))
    np.testing.assert_allclose(shifted, expected, atol=1e-4)


@pytest.mark.parametrize(("boundary", "reaches"), [("periodic", True), ("open", False)])
def test_the_ends_of_a_line_meet_only_if_it_is_periodic(boundary, reaches):
    source = conserving((128,), boundary)
    emulator, start = random_emulator([source], factor=2), frames_of(source, 1)[0]
    nudged = start + (np.arange(128) == 0)
    assert (emulator.rollout(nudged, 1) != emulator.rollout(start, 1))[..., -1].any() == reaches


def test_each_source_of_a_mix_keeps_its_own_invariants():
    sources = [conserving((8, 12), "wall"), staggered((16, 8))]
    emulator = random_emulator(sources, factor=4, decoder_factor=1)
    for source in sources:
        start = frames_of(source, 1)[0]
        assert max(departures(source, start, emulator.rollout(start, 4, source.name))) < 1e-5


@pytest.mark.parametrize(
    ("shape", "factor", "reads"),
    [((512,), 16, 2), ((16,), 2, 1), ((64, 64), 4, 1), ((90, 30), 3, 1), ((512, 512), 32, 8)],
)
def test_auto_gives_hre_and_munet_the_same_grid(shape, factor, reads):
    hre, munet = (kind().resolved([conserving(shape)]) for kind in (HreSettings, MunetSettings))
    assert (hre.factor, munet.factor, hre.encoder_factor) == (factor, factor, reads)


@pytest.mark.parametrize(
    ("sources", "settings", "message"),
    [
        ([conserving((48,))], {"factor": 5}, "does not divide"),
        ([conserving((48,))], {"factor": 4, "encoder_factor": 4}, "must be below"),
        ([conserving((48,))], {"factor": 4, "encoder_factor": 3}, "Choose from: 1, 2"),
        ([conserving((48,))], {"factor": 4, "decoder_factor": 8}, "decoder_factor is 8"),
        ([conserving((48,))], {"factor": 1}, "Choose from: 2, 3, 4"),
        ([conserving((47,))], {}, "model.type=munet"),
        ([conserving((48,), "open")], {"constraint": "flux"}, "boundary is 'open'"),
        ([conserving((8, 8))], {"constraint": "curl"}, "Use 'flux' instead"),
        ([conserving((8,)), staggered((8, 8))], {}, "one dimension"),
    ],
)
def test_a_misfit_is_refused(sources, settings, message):
    with pytest.raises(UsageError, match=message):
        HreSettings(**settings).resolved(sources)


def test_the_counted_cost_is_that_of_the_layers():
    processor = {"type": "dilated_resnet", "width": 96, "blocks": 1, "dilations": [1]}
    emulator = random_emulator([conserving((128, 128))], factor=2, latents=8, processor=processor)
    # At each point: 3 fields, 12 waves and latents in, one convolution, 6 values and latents out.
    products = (3 + 12 + 8) * 96 + 9 * 96 * 96 + 96 * (6 + 8)
    assert mflop_per_step(emulator) == pytest.approx(2 * 64 * 64 * products / 1e6)


@pytest.mark.parametrize(
    ("recipe", "needed"), [("ks-quick", False), ("id-quick", False), ("kf-quick", True)]
)
def test_positions_are_read_unless_the_data_are_known_to_be_the_same_everywhere(recipe, needed):
    config = make_request("hre-id-quick", UserOverrides(flags={"data": recipe})).config
    assert config.model.positions is needed
    assert MunetSettings().resolved([conserving((16, 16))]).positions is True


@pytest.mark.parametrize("shape", [(24,), (16, 24), (8, 16, 12)])
def test_a_crop_has_the_positions_of_its_cells_in_the_whole_domain(shape):
    torch.manual_seed(0)
    place, ndim = PlaceEmbedding(len(shape), 5, factor=2), len(shape)
    torch.nn.init.normal_(place.weight)
    context = Context(conserving(shape), slice(3), torch.ones(3))
    (whole,) = place(torch.zeros(1, *(size // 2 for size in shape), 5), context)
    # The second wraps around.
    origins = torch.tensor([[2] * ndim, [size - 2 for size in shape]])
    crops = place(torch.zeros(2, *[3] * ndim, 5), replace(context, origins=origins))
    for crop, origin in zip(crops, origins // 2, strict=True):
        expected = whole.roll((-origin).tolist(), tuple(range(ndim)))[(slice(3),) * ndim]
        torch.testing.assert_close(crop, expected, atol=1e-4, rtol=0)
