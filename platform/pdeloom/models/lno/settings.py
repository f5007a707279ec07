"""LNO's settings."""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from pdeloom.base.errors import UsageError
from pdeloom.fields.description import Description, Domain
from pdeloom.models.interface import Architecture, Model
from pdeloom.models.layers.transformer import check_heads


class LnoSettings(Architecture):
    """docs/models.md explains each, and gives the paper's values."""

    type: str = "lno"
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
        check_heads(self.heads, self.width)
        if self.latent_rollout and (self.skip or self.residual):
            raise ValueError("latent_rollout keeps no frames: set skip and residual to false.")
        return self

    @property
    def domains(self) -> tuple[Domain, ...]:
        return ("1D", "2D", "3D", "mesh")

    def fitted(self, sources: Sequence[Description]) -> Self:
        if _are_clouds(sources) and self.latent_rollout:
            raise UsageError("latent_rollout is for 1D and 2D grids. Set it to false.")
        if _are_clouds(sources) and len({source.grid.dimensions for source in sources}) > 1:
            raise UsageError("Beside a mesh, LNO takes data of that dimension alone. Train apart.")
        most = min(64, max(source.grid.points for source in sources))
        return self.replace(tokens=most if self.tokens == "auto" else self.tokens)

    def gains_from_bfloat16(self) -> bool:
        return self.width >= 128

    def build(self, sources: Sequence[Description], history: int) -> Model:
        from pdeloom.models.lno.cloud import CloudLno
        from pdeloom.models.lno.model import Lno

        return (CloudLno if _are_clouds(sources) else Lno)(self.fitted(sources), sources, history)


def _are_clouds(sources: Sequence[Description]) -> bool:
    return any(source.grid.kind in ("3D", "mesh") for source in sources)
