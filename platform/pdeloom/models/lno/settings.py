"""LNO's settings, which choose between its two forms."""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from pdeloom.fields.description import Description
from pdeloom.models.interface import Architecture, Model
from pdeloom.models.layers.transformer import check_heads

# What a lattice leaves no choice in.
_OF_THE_TRANSFORMER = (
    "heads",
    "pointwise_layers",
    "score_heads",
    "local",
    "attention_bias",
    "differences",
    "derivatives",
    "skip",
    "residual",
    "gated",
    "source_embedding",
    "latent_rollout",
)


class LnoSettings(Architecture):
    """docs/models.md explains each, and gives the paper's values."""

    type: str = "lno"
    # With auto, on unless a setting that only the transformer has is changed.
    lattice: bool | Literal["auto"] = False
    # The newest frames of the history that a lattice reads.
    frames: PositiveInt = 2
    tokens: PositiveInt | Literal["auto"] = "auto"
    width: PositiveInt = 128
    depth: PositiveInt = 4
    heads: PositiveInt = 4
    mlp_ratio: PositiveFloat = 2
    pointwise_width: PositiveInt | None = 32
    pointwise_layers: NonNegativeInt = 1
    score_heads: PositiveInt = 4
    local: bool = True
    attention_bias: bool = True
    differences: bool = True
    derivatives: bool = True
    skip: bool = True
    residual: bool = True
    gated: bool = True
    source_embedding: bool = True
    # Step the tokens, and return to the grid only to read them: the paper's two-stage variant.
    latent_rollout: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.lattice is True and (changed := self._changed()):
            raise ValueError(f"{changed[0]} is not a setting of the lattice. Set lattice to false.")
        if self.lattice is not True:
            check_heads(self.heads, self.width)
        if self.latent_rollout and (self.skip or self.residual):
            raise ValueError("latent_rollout keeps no frames: set skip and residual to false.")
        return self

    def fitted(self, sources: Sequence[Description]) -> Self:
        lattice = not self._changed() if self.lattice == "auto" else self.lattice
        # A lattice takes fewer tokens by itself on a grid that cannot fill them.
        most = 256 if lattice else min(64, max(source.grid.points for source in sources))
        return self.replace(tokens=most if self.tokens == "auto" else self.tokens, lattice=lattice)

    def gains_from_bfloat16(self) -> bool:
        return self.width >= 128

    def build(self, sources: Sequence[Description], history: int) -> Model:
        from pdeloom.models.lno.lattice import LatticeLno
        from pdeloom.models.lno.model import Lno

        s = self.fitted(sources)
        return (LatticeLno if s.lattice else Lno)(s, sources, history)

    def _changed(self) -> list[str]:
        fields = type(self).model_fields
        return [name for name in _OF_THE_TRANSFORMER if getattr(self, name) != fields[name].default]
