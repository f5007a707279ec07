"""DINo, from "Continuous PDE Dynamics Forecasting with Implicit Neural Representations": a field
is a code for a network of coordinates, and the codes follow a learned ODE."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import silu

from pdeloom.fields.description import Description
from pdeloom.models.backbones.model import OnGridSettings
from pdeloom.models.interface import Context, Model
from pdeloom.models.layers.coordinates import unit_coordinates
from pdeloom.models.layers.inputs import InputEmbedding
from pdeloom.models.layers.linear import Linear
from pdeloom.models.layers.tables import FieldInput, FieldOutput

# Keeps codes small along directions that the decoder hardly uses, relative to its typical one.
_RIDGE = 1e-2


class DinoSettings(OnGridSettings):
    type: str = "dino"
    """The model's name."""
    code: PositiveInt = 100
    """The size of each field's latent code."""
    decoder_width: PositiveInt = 64
    """The width of the network of coordinates."""
    decoder_depth: PositiveInt = 3
    """Its number of hidden layers."""
    wavenumber: PositiveFloat = 8
    """About the most waves across the domain that the decoder starts with."""
    width: PositiveInt = 512
    """The width of the ODE's network."""
    depth: PositiveInt = 4
    """Its number of layers."""

    @property
    def frames_read(self) -> int:
        return 1

    def build(self, sources: Sequence[Description], history: int) -> Model:
        return Dino(self.resolved(sources), sources)


@dataclass(frozen=True)
class State:
    context: Context
    basis: Float[Tensor, "*grid code"]
    # From values on the grid to the code that decodes best.
    fitting: Float[Tensor, "point code"]
    codes: Float[Tensor, "batch field code"]


class Dino(Model):
    def __init__(self, s: DinoSettings, sources: Sequence[Description]) -> None:
        super().__init__()
        self.resolutions, self.any_resolution = s.resolutions, s.factor == 1
        self.decoder = _Decoder(s, sources[0].grid.ndim)
        self.dynamics = _Dynamics(s, sources)

    def encode(self, history: Tensor, context: Context) -> State:
        """Auto-decoding: there is no encoder, and a frame's code is the one that decodes best.

        The decoder is linear in the code, so that is a least-squares problem, and solved exactly.
        """
        frame = history[:, -1]
        with torch.autocast(frame.device.type, enabled=False):
            places = unit_coordinates(context.description.grid, frame.movedim(1, -1))
            basis = self.decoder(places.to(frame.dtype))
            # At the best code, the error's gradient for the decoder is that with the code fixed.
            columns = basis.detach().flatten(0, -2)
            gram = columns.T @ columns
            gram = gram + _RIDGE * gram.diagonal().mean() * torch.eye(len(gram), device=gram.device)
            fitting = torch.linalg.solve(gram, columns.T).T
            return State(context, basis, fitting, frame.flatten(2) @ fitting)

    def step(self, state: State, context: Context | None = None) -> State:
        """One step of classical Runge-Kutta for each frame. Inputs are coded as fields are."""
        context = context or state.context
        if (given := context.inputs) is not None:
            given = (given.flatten(1, -2).mT @ state.fitting).flatten(1)
        total = slope = self.dynamics(state.codes, context, given)
        for reach, weight in ((0.5, 2), (0.5, 2), (1.0, 1)):
            slope = self.dynamics(state.codes + reach * slope, context, given)
            total = total + weight * slope
        return replace(state, codes=state.codes + total / 6)

    def read(self, state: State) -> Tensor:
        with torch.autocast(state.codes.device.type, enabled=False):
            return torch.tensordot(state.codes, state.basis, ([2], [-1]))


class _Decoder(nn.Module):
    """Each layer adds a linear map of the code to its features, and multiplies them by waves."""

    def __init__(self, s: DinoSettings, ndim: int) -> None:
        super().__init__()
        width, count = s.decoder_width, s.decoder_depth + 1
        self.reach = 2 * torch.pi * s.wavenumber / count**0.5
        self.frequencies = nn.Parameter(torch.empty(count, ndim, width).uniform_(-1, 1))
        self.phases = nn.Parameter(torch.rand(count, width) * 2 * torch.pi)
        self.layers = nn.ModuleList(Linear(width, width, bias=False) for _ in range(count - 1))
        self.modulations = nn.ModuleList(Linear(width, s.code, bias=False) for _ in range(count))
        self.readout = nn.Parameter(torch.ones(width))

    def forward(self, places: Float[Tensor, "*grid axis"]) -> Float[Tensor, "*grid code"]:
        """What each element of the code adds to each point, found from the output backwards."""
        sensitivity, parts = self.readout, []
        for number, modulation in enumerate(self.modulations):
            if number:
                sensitivity = 2 * self.layers[number - 1](sensitivity)
            angle = self.reach * places @ self.frequencies[number] + self.phases[number]
            sensitivity = sensitivity * angle.sin()
            parts.append(modulation(sensitivity))
        basis = torch.stack(parts).sum(0)
        # A field of unit size then has a code of about unit size, whatever the weights.
        return basis * (basis.square().mean() * basis.shape[-1]).rsqrt()


class _Dynamics(nn.Module):
    def __init__(self, s: DinoSettings, sources: Sequence[Description]) -> None:
        super().__init__()
        self.codes_in = FieldInput(sources, s.code, s.width, bias=True)
        self.hidden = nn.ModuleList(Linear(s.width, s.width) for _ in range(s.depth - 2))
        self.codes_out = FieldOutput(sources, s.width, per_field=s.code)
        self.inputs = InputEmbedding(sources, s.width, per_channel=s.code)

    def forward(
        self, codes: Float[Tensor, "batch field code"], context: Context, given: Tensor | None
    ) -> Tensor:
        x = silu(self.inputs(self.codes_in(codes.mT, context.rows), context, given))
        for layer in self.hidden:
            x = silu(layer(x))
        return self.codes_out(x, context.rows).view_as(codes) * context.change[:, None]
