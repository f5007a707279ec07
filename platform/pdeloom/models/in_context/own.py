"""What fine-tuning adds for a source: its fields in their usual units, places and inputs."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor, nn

from pdeloom.fields.description import Description
from pdeloom.models.interface import Context
from pdeloom.models.layers.inputs import InputEmbedding
from pdeloom.models.layers.slots import Weights, grouped, resampled
from pdeloom.models.layers.tables import FieldTable

MAX_FIELDS = 8
_PLACES = 7


class _FieldMaps(FieldTable):
    """For each field, a linear map of the place and of all the source's fields. It starts at 0."""

    def __init__(self, sources: Sequence[Description], width: int) -> None:
        super().__init__()
        rows = sum(len(source.fields) for source in sources)
        self.table = nn.Parameter(torch.zeros(rows, _PLACES + MAX_FIELDS, width))

    def forward(self, features: Float[Tensor, "batch *grid feature"], rows: slice) -> Tensor:
        weight = self.table[rows, : features.shape[-1]]
        return (features.flatten(1, -2)[:, None] @ weight).unflatten(2, features.shape[1:-1])


class Own(nn.Module):
    def __init__(self, sources: Sequence[Description], fine: int, thin: int) -> None:
        super().__init__()
        self.tokens, self.terms = _FieldMaps(sources, fine), _FieldMaps(sources, thin)
        self.token_inputs = InputEmbedding(sources, fine, per_channel=4)
        self.term_inputs = InputEmbedding(sources, thin)

    def forward(
        self, newest: Float[Tensor, "batch field *grid"], context: Context, pool: Weights
    ) -> tuple[Tensor, Tensor]:
        """For the fine tokens, and for the local terms, of each stream."""
        places = _places(newest.shape[2:], newest.device)
        features = torch.cat(
            [places.expand(newest.shape[0], *places.shape), newest.movedim(1, -1)], -1
        )
        coarse = grouped(resampled(pool, features)).unflatten(-1, (4, -1)).mean(-2)
        given = context.inputs
        if given is not None:
            given = grouped(resampled(pool, given)).unflatten(-1, (4, -1)).mT.flatten(-2)
        tokens, terms = self.tokens(coarse, context.rows), self.terms(features, context.rows)
        tokens = tokens + self.token_inputs(torch.zeros_like(tokens[:, 0]), context, given)[:, None]
        terms = terms + self.term_inputs(torch.zeros_like(terms[:, 0]), context)[:, None]
        return tokens.flatten(0, 1), terms.flatten(0, 1)


def _places(sides: Sequence[int], device: torch.device) -> Float[Tensor, "*grid 7"]:
    axes = [(torch.arange(side, device=device) + 0.5) / side - 0.5 for side in sides]
    places = nn.functional.pad(
        torch.stack(torch.meshgrid(*axes, indexing="ij"), -1), (0, 2 - len(sides))
    )
    angles = 2 * torch.pi * places
    return torch.cat([torch.ones_like(places[..., :1]), places, angles.sin(), angles.cos()], -1)
