"""The projectors on either side of the latent space, and the propagator inside it."""

from collections.abc import Sequence

import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn

from pdeloom.fields.description import Description
from pdeloom.models.interface import Context
from pdeloom.models.layers.inputs import InputEmbedding
from pdeloom.models.layers.linear import Linear, matmul
from pdeloom.models.layers.mlp import ResidualLayers
from pdeloom.models.layers.tables import FieldInput, FieldOutput
from pdeloom.models.layers.transformer import Block
from pdeloom.models.lno.geometry import Tokens

# On a CPU, pointwise layers run on this many values at a time, so that they stay in the cache.
_CHUNK_VALUES = 1 << 19


def _chunks(batch: Tensor, values_per_sample: int) -> list[slice]:
    if not batch.is_cpu or torch.compiler.is_exporting():
        return [slice(None)]
    size = max(1, _CHUNK_VALUES // values_per_sample)
    return [slice(first, first + size) for first in range(0, len(batch), size)]


class Branch(nn.Module):
    """From a window of frames to tokens."""

    def __init__(
        self,
        fields: FieldInput,
        inputs: InputEmbedding,
        features: int,
        thin: int,
        layers: int,
        heads: int,
        width: int,
    ) -> None:
        super().__init__()
        self.heads = heads
        self.fields, self.inputs = fields, inputs
        self.place = Linear(features, thin)
        self.hidden = ResidualLayers(thin, layers)
        self.lift = Linear(heads * thin, width)

    def forward(
        self,
        window: Float[Tensor, "batch time field point"],
        context: Context,
        coordinates: Float[Tensor, "point feature"],
        pool: Float[Tensor, "slot point"],
    ) -> tuple[Float[Tensor, "batch token width"], list[Float[Tensor, "point chunk thin"]]]:
        with torch.autocast(window.device.type, enabled=False):
            place = self.place(coordinates)[:, None]
        values, pooled = [], []
        for some in _chunks(window, place.numel()):
            given = context.inputs
            # With points first, one matrix product pools every sample of the chunk.
            x = self.fields(window[some].permute(3, 0, 1, 2), context.rows)
            given = None if given is None else given[some].flatten(1, -2).transpose(0, 1)
            x = self.inputs(x, context, given)
            values.append(self.hidden(x + place.to(x.dtype)))
            pooled.append(matmul(pool, values[-1].flatten(1)))
        slots = rearrange(
            torch.cat(pooled, 1), "(m h) (b c) -> b m (h c)", h=self.heads, b=window.shape[0]
        )
        # Pooling weights sum to 1, so this layer commutes with pooling and runs on tokens.
        return self.lift(slots).to(window.dtype), values


class Propagator(nn.Module):
    """Transformer blocks, optionally biased by the offset between tokens."""

    def __init__(
        self, blocks: Sequence[Block], inputs: InputEmbedding, heads: int, offsets: int
    ) -> None:
        super().__init__()
        self.inputs = inputs
        self.blocks = nn.ModuleList(blocks)
        self.bias = nn.Parameter(torch.zeros(len(blocks), heads, offsets)) if offsets else None
        # Heads start with a decay over distances from about half a token to the whole domain.
        self.decay: Tensor
        self.register_buffer("decay", torch.logspace(1, -3, heads, base=2), persistent=False)

    def forward(
        self,
        tokens: Float[Tensor, "batch token width"],
        where: Tokens,
        context: Context,
        given: Tensor | None = None,
    ) -> Tensor:
        tokens = self.inputs(tokens, context, given)
        biases: Sequence[Tensor | None] = [None] * len(self.blocks)
        if self.bias is not None:
            # Its useful range is several units, so it is scaled up to move as fast as the rest.
            learned = (8 * self.bias).index_select(2, where.offset.flatten())
            fixed = self.decay[:, None, None] * where.distance
            biases = (learned.unflatten(2, where.offset.shape) - fixed).split(1)
        for block, bias in zip(self.blocks, biases, strict=True):
            tokens = block(tokens, bias)
        return tokens


class OutputProjector(nn.Module):
    """From tokens to a frame."""

    def __init__(
        self,
        sources: Sequence[Description],
        thin: int,
        layers: int,
        heads: int,
        width: int,
        gain: float,
    ) -> None:
        super().__init__()
        self.heads, self.thin = heads, thin
        self.lower = Linear(width, heads * thin)
        self.hidden = ResidualLayers(thin, layers)
        self.fields = FieldOutput(sources, thin, gain=gain)

    def forward(
        self,
        tokens: Float[Tensor, "batch token width"],
        rows: slice,
        spread: Float[Tensor, "point slot"],
        skip: list[Float[Tensor, "point chunk thin"]] | None,
    ) -> Float[Tensor, "batch field point"]:
        # Spreading weights sum to 1 too, so this layer runs before them, on tokens.
        slots = self.lower(tokens)
        frames = []
        for index, some in enumerate(_chunks(slots, len(spread) * self.thin)):
            chunk = slots[some]
            x = matmul(spread, rearrange(chunk, "b m (h c) -> (m h) (b c)", h=self.heads))
            x = x.unflatten(1, (chunk.shape[0], self.thin))
            x = x if skip is None else x + skip[index]
            frames.append(self.fields(self.hidden(x), rows).permute(1, 2, 0))
        return torch.cat(frames)
