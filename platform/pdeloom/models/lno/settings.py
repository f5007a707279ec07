"""LNO's settings."""

from collections.abc import Sequence
from typing import Literal, Self

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from pdeloom.base.errors import UsageError
from pdeloom.fields.description import Description, Domain
from pdeloom.models.interface import Architecture, Model
from pdeloom.models.layers.transformer import check_heads


class LnoSettings(Architecture):
    type: str = "lno"
    """The model's name."""
    tokens: PositiveInt | Literal["auto"] = "auto"
    """The number of latent tokens. `auto` is 64, or fewer on a small grid."""
    width: PositiveInt = 128
    """The number of features of a token."""
    depth: PositiveInt = 4
    """The number of transformer blocks."""
    heads: PositiveInt = 4
    """The number of attention heads, which must divide `width`."""
    mlp_ratio: PositiveFloat = 2
    """The hidden width of each block's MLP, relative to `width`."""
    pointwise_width: PositiveInt | None = 32
    """The width of the layers that run on every point. With null, it is `width`."""
    pointwise_layers: NonNegativeInt = 1
    """The number of residual layers in each pointwise network."""
    score_heads: PositiveInt = 4
    """The poolings of each token, offset within its patch."""
    local: bool = True
    """Start each token's scores as a Gaussian around its place, and not uniform."""
    attention_bias: bool = True
    """Learn an attention bias from the offset between tokens."""
    differences: bool = True
    """Read the newest frame and the changes between frames, rather than the frames."""
    derivatives: bool = True
    """Also read the newest frame's first and second differences along each axis."""
    skip: bool = True
    """Pass the pointwise features around the latent space."""
    residual: bool = True
    """Predict the change from the newest frame, rather than the next frame."""
    gated: bool = True
    """Use gated MLPs in the transformer."""
    source_embedding: bool = True
    """Learn a bias that tells the sources apart."""
    latent_rollout: bool = False
    """Step the tokens, and decode them only to be read: the paper's two-stage variant."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        check_heads(self.heads, self.width)
        if self.latent_rollout and (self.skip or self.residual):
            raise ValueError("latent_rollout keeps no frames: set skip and residual to false.")
        return self

    @property
    def domains(self) -> tuple[Domain, ...]:
        return ("1D", "2D", "3D", "mesh")

    def resolved(self, sources: Sequence[Description]) -> Self:
        if _are_clouds(sources) and self.latent_rollout:
            raise UsageError("latent_rollout is for 1D and 2D grids. Set it to false.")
        if _are_clouds(sources) and len({source.grid.dimensions for source in sources}) > 1:
            raise UsageError("Beside a mesh, LNO takes data of that dimension alone. Train apart.")
        most = min(64, max(source.grid.points for source in sources))
        return self.replace(tokens=most if self.tokens == "auto" else self.tokens)

    def notes(self, sources: Sequence[Description]) -> list[str]:
        return [
            "On a mesh or a 3D grid, LNO pools each point into its nearest tokens only, so "
            "model.score_heads, model.local and model.derivatives have no effect."
        ] * _are_clouds(sources)

    def gains_from_bfloat16(self) -> bool:
        return self.width >= 128

    def build(self, sources: Sequence[Description], history: int) -> Model:
        from pdeloom.models.lno.cloud import CloudLno
        from pdeloom.models.lno.model import LatentLno, Lno

        kind = CloudLno if _are_clouds(sources) else LatentLno if self.latent_rollout else Lno
        return kind(self.resolved(sources), sources, history)


def _are_clouds(sources: Sequence[Description]) -> bool:
    return any(source.grid.kind in ("3D", "mesh") for source in sources)
