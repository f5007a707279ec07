"""What most baselines share: a network between a linear map from the fields and one back."""

from collections.abc import Sequence
from typing import Literal, Self

import torch
from jaxtyping import Float
from pydantic import PositiveInt
from torch import Tensor, nn

from pdeloom.fields.description import Description, Grid
from pdeloom.models.factors import fitted_factor
from pdeloom.models.interface import Architecture, Context, Model, Resolutions, WindowModel
from pdeloom.models.layers.coordinates import unit_coordinates
from pdeloom.models.layers.derivatives import changes_and_newest
from pdeloom.models.layers.inputs import InputEmbedding
from pdeloom.models.layers.tables import FieldInput, FieldOutput


class OnGridSettings(Architecture):
    """Of a model that reads and writes one grid: the stored one, coarsened by `factor`."""

    factor: PositiveInt | Literal["auto"] = 1

    def fitted(self, sources: Sequence[Description]) -> Self:
        factor = fitted_factor(sources, self.factor)
        return self.replace(factor=factor)

    @property
    def resolutions(self) -> Resolutions:
        return Resolutions(reads=int(self.factor), writes=int(self.factor))

    def shapes(self, sources: Sequence[Description]) -> list[tuple[int, ...]]:
        return [tuple(size // int(self.factor) for size in s.grid.shape) for s in sources]


class FrameSettings(OnGridSettings):
    width: PositiveInt
    # Read the newest frame and the changes between frames, rather than the frames.
    differences: bool = True
    # Predict the change from the newest frame.
    residual: bool = True

    def gains_from_bfloat16(self) -> bool:
        return self.width >= 128

    def inputs(self, frames: Tensor, context: Context) -> Float[Tensor, "batch *grid time field"]:
        frames = frames.movedim((1, 2), (-2, -1))
        return changes_and_newest(frames, context.change, -2) if self.differences else frames

    def next_frame(
        self, output: Float[Tensor, "batch *grid field"], frames: Tensor, context: Context
    ) -> Float[Tensor, "batch field *grid"]:
        if not self.residual:
            return output.movedim(-1, 1)
        return frames[:, -1] + (output * context.change).movedim(-1, 1)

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


class Network(nn.Module):
    """`forward(x, grid)` takes [batch, x(, y), inputs] to [batch, x(, y), outputs].

    On a mesh it also takes the points' weights.
    """

    inputs: int
    outputs: int
    coordinates = False
    any_resolution = False

    def forward(self, x: Tensor, grid: Grid) -> Tensor:
        raise NotImplementedError


class NetworkSettings(FrameSettings):
    def network(self, ndim: int) -> Network:
        raise NotImplementedError

    def build(self, sources: Sequence[Description], history: int) -> Model:
        return NetworkModel(self.fitted(sources), sources, history)


class NetworkModel(WindowModel):
    def __init__(
        self, settings: NetworkSettings, sources: Sequence[Description], history: int
    ) -> None:
        super().__init__()
        self.settings, self.resolutions = settings, settings.resolutions
        network = settings.network(sources[0].grid.ndim)
        on_mesh = bool(sources[0].grid.mesh)
        self.any_resolution = on_mesh or (network.any_resolution and settings.factor == 1)
        # A mesh's coordinates are among its inputs.
        self.input = Lift(sources, history, network.inputs, network.coordinates and not on_mesh)
        self.network = network
        self.output = settings.output_table(sources, network.outputs)

    def predict(self, frames: Tensor, context: Context) -> Tensor:
        x = self.input(self.settings.inputs(frames, context), context)
        weights = () if context.points is None else (context.points.weights,)
        x = self.network(x, context.description.grid, *weights)
        return self.settings.next_frame(self.output(x, context.rows), frames, context)
