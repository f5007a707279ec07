"""The one signature of a backbone."""

from typing import Annotated

from jaxtyping import Float
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from pdeloom.base.settings import Settings
from pdeloom.models.layers.convolution import Periodic

Sizes = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]


class Backbone(nn.Module):
    """A network from features to features on one grid. It knows no fields, sources or time."""

    # The widths of the features that it takes and gives.
    inputs: int
    outputs: int
    # It wants the coordinates among its features.
    coordinates = False
    # The same weights serve a finer or coarser grid.
    any_resolution = False

    def forward(
        self,
        x: Float[Tensor, "batch *grid inputs"],
        periodic: Periodic,
        weights: Float[Tensor, "batch point"] | None = None,
    ) -> Float[Tensor, "batch *grid outputs"]:
        """`periodic` has an entry for each axis. `weights` are a mesh's quadrature weights."""
        raise NotImplementedError


class BackboneSettings(Settings):
    @property
    def channels(self) -> int:
        """The width of its features on the full grid."""
        raise NotImplementedError

    def backbone(self, ndim: int) -> Backbone:
        raise NotImplementedError
