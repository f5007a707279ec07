"""HRE: mUnet with latent fields from an encoder, and a decoder back to a fine grid."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Self

import torch
from jaxtyping import Float
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from pdeloom.base.errors import UsageError
from pdeloom.fields.description import Description
from pdeloom.fields.resampling import as_centred, resample
from pdeloom.models.factors import divisors, possible_factors
from pdeloom.models.interface import Context, Resolutions
from pdeloom.models.layers.coders import CoderSettings, Decoder, Encoder
from pdeloom.models.munet.model import ConstraintChoice, Munet, MunetSettings
from pdeloom.models.munet.update import State

# How many times as fine as the rollout grid `encoder_factor: auto` reads, by the number of axes.
_USUAL_RATIO = {1: 8, 2: 4, 3: 2}


class HreSettings(MunetSettings):
    """In the paper's letters, `latents` is n, `factor` r and `encoder_factor` r'."""

    type: str = "hre"
    constraint: ConstraintChoice = "auto"
    latents: NonNegativeInt = 16
    encoder_factor: PositiveInt | Literal["auto"] = "auto"
    decoder_factor: PositiveInt | None = None
    # The encoder's layers, which the decoder mirrors.
    coder: CoderSettings = CoderSettings()
    # For the curl constraint: whether the decoder's output must coarsen to its input.
    mask_corners: bool = True
    # Without a constraint: where the interpolation that the decoder adds to takes values to lie.
    decodes_from: Literal["offsets", "centres"] = "offsets"

    @property
    def latent_count(self) -> int:
        return self.latents

    def made_local(self) -> Self | None:
        return None if self.coder.attention else super().made_local()

    def fitted(self, sources: Sequence[Description]) -> Self:
        settings = super().fitted(sources)
        factor, reads = int(settings.factor), self.encoder_factor
        if factor == 1:
            raise UsageError(_no_coarser_grid(sources))
        finer = divisors(factor)[:-1]
        if reads == "auto":
            ratio = _USUAL_RATIO[sources[0].grid.ndim]
            reads = next((r for r in finer if r * ratio >= factor), finer[-1])
        for key, value in (("encoder_factor", reads), ("decoder_factor", self.decoder_factor)):
            if value is not None and value not in finer:
                raise UsageError(
                    f"model.{key} is {value}, but it must be below model.factor ({factor}) and "
                    f"divide it. Choose from: {', '.join(map(str, finer))}."
                )
        return settings.replace(encoder_factor=reads)

    def build(self, sources: Sequence[Description], history: int) -> "Hre":
        return Hre(self.fitted(sources), sources, history)


class Hre(Munet):
    def __init__(self, settings: HreSettings, sources: Sequence[Description], history: int) -> None:
        super().__init__(settings, sources, history)
        self.settings = s = settings
        factor = int(s.factor)
        reads = int(s.encoder_factor) if s.latents else factor
        self.resolutions = Resolutions(reads, factor, s.decoder_factor)
        if s.latents:
            self.encoder = Encoder(s.coder, sources, history, factor // reads, s.latents)
        if s.decoder_factor:
            self.decoder = Decoder(s.coder, sources, factor // s.decoder_factor, s.latents)

    def encode(self, history: Float[Tensor, "batch time field *fine"], context: Context) -> State:
        state = super().encode(history, context)
        if not self.settings.latents:
            return state
        return replace(state, latents=self.encoder(history, context, state.physics.periodic))

    def _coarse(self, history: Tensor, context: Context) -> Tensor:
        source, (reads, writes, _) = self._physics[context.number].description, self.resolutions
        return _resampled(history, context.valid, source, reads, writes)

    def decode(self, state: State) -> Float[Tensor, "batch field *fine"]:
        fields, physics, (_, writes, decodes) = self.read(state), state.physics, self.resolutions
        assert decodes is not None
        detail = self.decoder(fields, state.latents, state.context.rows, physics.periodic)
        if (constraint := physics.constraint) is None:
            source, valid = physics.description, state.context.valid_written
            source = as_centred(source) if self.settings.decodes_from == "centres" else source
            return _resampled(fields[:, None], valid, source, writes, decodes)[:, 0] + detail
        detail = detail[:, : constraint.refine_channels]
        return constraint.refine(fields, detail, writes // decodes, self.settings.mask_corners)


def _resampled(
    frames: Tensor, valid: Tensor | None, source: Description, have: int, want: int
) -> Tensor:
    """The zeros that stand for masked points must not enter an average."""
    if valid is None or have == want:
        return resample(frames, source, have, want)
    moved = resample(torch.where(valid[:, None], frames, torch.nan), source, have, want)
    return torch.where(moved.isnan(), 0, moved)


def _no_coarser_grid(sources: Sequence[Description]) -> str:
    if coarser := possible_factors(sources)[1:]:
        return (
            "model.factor is 1, but HRE steps a coarser grid than it reads. "
            f"Choose from: {', '.join(map(str, coarser))}."
        )
    grids = ", ".join(f"'{source.name}' on {list(source.grid.shape)}" for source in sources)
    return (
        f"HRE steps a coarser grid than it reads, but no factor coarsens {grids}. Resample the "
        "data to an even grid of even size, or use model.type=munet."
    )
