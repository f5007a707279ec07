"""LNO: pool a window of frames into tokens, advance them, and spread them back on the grid."""

from collections.abc import Sequence
from typing import NamedTuple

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
from pdeloom.models.lno.parts import Branch, OutputProjector, Propagator
from pdeloom.models.lno.phca import PhCA
from pdeloom.models.lno.settings import LnoSettings
from pdeloom.models.step import AutoregressiveModel, Output, State


class _Cache(NamedTuple):
    """What depends on the grid alone, and is computed once for all samples and steps."""

    where: Geometry
    coordinates: Float[Tensor, "point feature"]
    pool: Float[Tensor, "slot point"]
    spread: Float[Tensor, "point slot"]


class _Layers(Model):
    """The layers of both variants."""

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
        self.output = OutputProjector(
            sources, thin, layers, s.score_heads, s.width, 0.1 if s.residual else 1
        )

    def rollout_cache(self, history: Tensor, context: Context) -> _Cache:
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
        return _Cache(where, coordinates, pool, spread)

    def _pool(self, frames: Tensor, context: Context, cache: _Cache) -> tuple[Tensor, list[Tensor]]:
        window = frames.flatten(3)
        if self.settings.differences:
            window = changes_and_newest(window, context.change[:, None])
        if self.settings.derivatives:
            grid, trained = context.description.grid, self.trained_shapes[context.number]
            window = torch.cat([window, derivatives(frames[:, -1], grid, trained).flatten(3)], 1)
        return self.branch(window, context, cache.coordinates, cache.pool)


class Lno(_Layers, AutoregressiveModel):
    """It returns to the grid at every step."""

    def __init__(self, settings: LnoSettings, sources: Sequence[Description], history: int) -> None:
        super().__init__(settings, sources, history)
        self.predicts_change = settings.residual

    def network_output(self, state: State) -> Output:
        context, cache = state.context, state.cache
        tokens, values = self._pool(state.frames, context, cache)
        tokens = self.propagator(tokens, cache.where.tokens, context)
        skip = values if self.settings.skip else None
        frame = self.output(tokens, context.rows, cache.spread, skip)
        return Output(frame.unflatten(-1, state.frames.shape[3:]))


class _Tokens(NamedTuple):
    tokens: Float[Tensor, "batch token width"]
    context: Context
    cache: _Cache


class LatentLno(_Layers):
    """The paper's two-stage variant: it steps the tokens, and decodes them only to be read."""

    def encode(self, history: Float[Tensor, "batch time field *grid"], context: Context) -> _Tokens:
        cache = self.rollout_cache(history, context)
        return _Tokens(self._pool(history, context, cache)[0], context, cache)

    def step(self, state: _Tokens, context: Context | None = None) -> _Tokens:
        context, cache = context or state.context, state.cache
        if (given := context.inputs) is not None:
            slots = cache.pool @ given.flatten(1, -2)
            given = rearrange(slots, "b (m h) c -> b m (c h)", m=self.token_count)
        tokens = self.propagator(state.tokens, cache.where.tokens, context, given)
        return _Tokens(tokens, context, cache)

    def read(self, state: _Tokens) -> Float[Tensor, "batch field *grid"]:
        frame = self.output(state.tokens, state.context.rows, state.cache.spread, None)
        return frame.unflatten(-1, state.context.description.grid.shape)
