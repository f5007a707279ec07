"""A model from any backbone: a linear map from the fields, the backbone, and a map back."""

from collections.abc import Sequence
from typing import Literal, Self

import torch
from jaxtyping import Float
from pydantic import PositiveInt
from torch import Tensor, nn

from pdeloom.fields.description import Description
from pdeloom.models.backbones.interface import Backbone
from pdeloom.models.factors import resolved_factor
from pdeloom.models.interface import Architecture, Context, Model, Resolutions
from pdeloom.models.layers.coordinates import unit_coordinates
from pdeloom.models.layers.derivatives import changes_and_newest
from pdeloom.models.layers.inputs import InputEmbedding
from pdeloom.models.layers.tables import FieldInput, FieldOutput
from pdeloom.models.step import AutoregressiveModel, Output, State


class OnGridSettings(Architecture):
    """Of a model that reads and writes one grid: the stored one, coarsened by `factor`."""

    factor: PositiveInt | Literal["auto"] = 1
    """The model steps the stored grid coarsened by this."""

    def resolved(self, sources: Sequence[Description]) -> Self:
        factor = resolved_factor(sources, self.factor)
        return self.replace(factor=factor)

    @property
    def resolutions(self) -> Resolutions:
        return Resolutions(reads=int(self.factor), writes=int(self.factor))

    def shapes(self, sources: Sequence[Description]) -> list[tuple[int, ...]]:
        return [tuple(size // int(self.factor) for size in s.grid.shape) for s in sources]


class ResidualSettings(OnGridSettings):
    width: PositiveInt
    """The number of features."""
    differences: bool = True
    """Read the newest frame and the changes between frames, rather than the frames."""
    residual: bool = True
    """Predict the change from the newest frame, rather than the next frame."""

    def gains_from_bfloat16(self) -> bool:
        return self.width >= 128

    def inputs(self, frames: Tensor, context: Context) -> Float[Tensor, "batch *grid time field"]:
        frames = frames.movedim((1, 2), (-2, -1))
        return changes_and_newest(frames, context.change, -2) if self.differences else frames

    def output_table(self, sources: Sequence[Description], width: int) -> FieldOutput:
        return FieldOutput(sources, width, gain=0.1 if self.residual else 1)


class Lift(nn.Module):
    """A linear map from each point's window, inputs and perhaps coordinates, to features."""

    def __init__(
        self, sources: Sequence[Description], history: int, width: int, coordinates: bool
    ) -> None:
        super().__init__()
        self.fields = FieldInput(sources, history, width, bias=True)
        self.place = nn.Linear(sources[0].grid.ndim, width, bias=False) if coordinates else None
        self.inputs = InputEmbedding(sources, width)

    def forward(self, window: Float[Tensor, "batch *grid time field"], context: Context) -> Tensor:
        x = self.inputs(self.fields(window, context.rows), context)
        if self.place is None:
            return x
        with torch.autocast(x.device.type, enabled=False):
            place = unit_coordinates(context.description.grid, x).to(window.dtype)
            return x + self.place(place).to(x.dtype)


class BackboneModelSettings(ResidualSettings):
    def backbone(self, ndim: int) -> Backbone:
        raise NotImplementedError

    def build(self, sources: Sequence[Description], history: int) -> Model:
        return BackboneModel(self.resolved(sources), sources, history)


class BackboneModel(AutoregressiveModel):
    def __init__(
        self, settings: BackboneModelSettings, sources: Sequence[Description], history: int
    ) -> None:
        super().__init__()
        self.settings, self.resolutions = settings, settings.resolutions
        self.predicts_change = settings.residual
        network = settings.backbone(sources[0].grid.ndim)
        on_mesh = bool(sources[0].grid.mesh)
        self.any_resolution = on_mesh or (network.any_resolution and settings.factor == 1)
        # A mesh's coordinates are among its inputs.
        self.input = Lift(sources, history, network.inputs, network.coordinates and not on_mesh)
        self.network = network
        self.output = settings.output_table(sources, network.outputs)

    def network_output(self, state: State) -> Output:
        context = state.context
        x = self.input(self.settings.inputs(state.frames, context), context)
        weights = context.points and context.points.weights
        x = self.network(x, context.description.grid.periodic, weights)
        return Output(self.output(x, context.rows).movedim(-1, 1))
