"""LNO: pool a window of frames into tokens, advance them, and spread them back on the grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor

from pdeloom.fields.description import Description
from pdeloom.models.interface import Context, Model
from pdeloom.models.layers.derivatives import changes_and_newest, derivative_count, derivatives
from pdeloom.models.layers.inputs import InputEmbedding
from pdeloom.models.layers.mlp import residual_mlp
from pdeloom.models.layers.tables import FieldInput
from pdeloom.models.layers.transformer import Block
from pdeloom.models.lno.geometry import REACH, Geometry, geometry
from pdeloom.models.lno.parts import Branch, Output, Propagator
from pdeloom.models.lno.phca import PhCA
from pdeloom.models.lno.settings import LnoSettings


@dataclass(frozen=True)
class State:
    context: Context
    where: Geometry
    # What depends on the grid alone is computed once for all samples and steps.
    coordinates: Float[Tensor, "point feature"]
    pool: Float[Tensor, "slot point"]
    spread: Float[Tensor, "point slot"]
    window: Float[Tensor, "batch time field point"]
    tokens: Float[Tensor, "batch token width"] | None = None


class Lno(Model):
    any_resolution = True

    def __init__(self, settings: LnoSettings, sources: Sequence[Description], history: int) -> None:
        super().__init__()
        self.settings = s = settings
        assert s.tokens != "auto"
        self.token_count = s.tokens
        thin, layers = s.pointwise_width or s.width, s.pointwise_layers
        features = 6 if s.local else 2
        self.trunk = residual_mlp(features, thin, thin, layers)
        self.phca = PhCA(thin, layers, s.tokens, s.score_heads, s.local)
        inputs = history + (derivative_count(2) if s.derivatives else 0)
        fields = FieldInput(sources, inputs, thin, bias=s.source_embedding)
        self.trained_shapes = [source.grid.shape for source in sources]
        given = InputEmbedding(sources, thin)
        self.branch = Branch(fields, given, features, thin, layers, s.score_heads, s.width)
        hidden = round(s.mlp_ratio * s.width)
        blocks = [Block(s.width, s.heads, hidden, s.gated) for _ in range(s.depth)]
        # Tokens that never return to the grid take each step's inputs themselves.
        pooled = InputEmbedding(sources if s.latent_rollout else (), s.width, s.score_heads)
        self.propagator = Propagator(
            blocks, pooled, s.heads, (2 * REACH + 1) ** 2 * s.attention_bias
        )
        self.output = Output(
            sources, thin, layers, s.score_heads, s.width, 0.1 if s.residual else 1
        )

    def encode(self, history: Float[Tensor, "batch time field *grid"], context: Context) -> State:
        source, device = context.description, history.device
        where = geometry(source.grid, source.fields[0].offset, self.token_count, device)
        coordinates = where.coordinates.to(history.dtype)
        if self.settings.local:
            angle = 2 * torch.pi * coordinates
            coordinates = torch.cat([coordinates, angle.sin(), angle.cos()], -1)
        # bfloat16 cannot tell the points of a fine grid apart.
        with torch.autocast(device.type, enabled=False):
            pool, spread = self.phca(self.trunk(coordinates), where)
        if torch.is_autocast_enabled(device.type):
            low = torch.get_autocast_dtype(device.type)
            pool, spread = pool.to(low), spread.to(low)
        state = State(context, where, coordinates, pool, spread, history.flatten(3))
        if self.settings.latent_rollout:
            return replace(state, tokens=self._pool(state)[0])
        return state

    def step(self, state: State, context: Context | None = None) -> State:
        state = replace(state, context=context) if context else state
        if state.tokens is not None:
            if (given := state.context.inputs) is not None:
                slots = state.pool @ given.flatten(1, -2)
                given = rearrange(slots, "b (m h) c -> b m (c h)", m=self.token_count)
            tokens = self.propagator(state.tokens, state.where.tokens, state.context, given)
            return replace(state, tokens=tokens)
        tokens, values = self._pool(state)
        tokens = self.propagator(tokens, state.where.tokens, state.context)
        skip = values if self.settings.skip else None
        frame = self.output(tokens, state.context.rows, state.spread, skip)
        if self.settings.residual:
            frame = state.window[:, -1] + frame * state.context.change[:, None]
        grid = state.context.description.grid
        frame = state.context.corrected(frame.unflatten(-1, grid.shape)).flatten(2)
        return replace(state, window=torch.cat([state.window[:, 1:], frame[:, None]], 1))

    def read(self, state: State) -> Float[Tensor, "batch field *grid"]:
        if state.tokens is None:
            frame = state.window[:, -1]
        else:
            frame = self.output(state.tokens, state.context.rows, state.spread, None)
        return frame.unflatten(-1, state.context.description.grid.shape)

    def _pool(self, state: State) -> tuple[Tensor, list[Tensor]]:
        window = state.window
        if self.settings.differences:
            window = changes_and_newest(window, state.context.change[:, None])
        if self.settings.derivatives:
            grid, trained = (
                state.context.description.grid,
                self.trained_shapes[state.context.number],
            )
            newest = state.window[:, -1].unflatten(-1, grid.shape)
            window = torch.cat([window, derivatives(newest, grid, trained).flatten(3)], 1)
        return self.branch(window, state.context, state.coordinates, state.pool)
