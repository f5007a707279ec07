"""The one layer through which models read a source's inputs and its mask."""

from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor, nn

from pdeloom.fields.coarsening import cell_average
from pdeloom.fields.description import Description
from pdeloom.models.interface import Context


class InputEmbedding(nn.Module):
    """Adds a linear map of the inputs to features. Without any inputs it has no weights.

    Like a field table, it is one parameter, with a row for each channel of every source.

    Args:
        sources: All sources of the model.
        width: The number of features that the inputs are added to.
        per_channel: How many numbers each input has, where `forward` is given `values`.
    """

    def __init__(self, sources: Sequence[Description], width: int, per_channel: int = 1) -> None:
        super().__init__()
        counts = [len(source.channels) for source in sources for _ in source.channels]
        self.table: nn.Parameter | None = None
        if counts:
            bound = (torch.tensor(counts) * per_channel).rsqrt()[:, None, None]
            initial = torch.empty(len(counts), per_channel, width).uniform_(-1, 1)
            self.table = nn.Parameter(initial * bound)

    def forward(
        self, x: Float[Tensor, "batch *grid width"], context: Context, values: Tensor | None = None
    ) -> Tensor:
        """`x` may be on a coarser grid than the model reads, and `context`'s inputs are averaged.

        Features that are on no grid take `values` [batch, ..., channel * per_channel] instead.
        """
        if self.table is None:
            return x
        weight = self.table[context.input_rows].flatten(0, 1)
        if context.inputs is None:
            # A source without inputs has no rows, but ZeRO needs every parameter in every step.
            return x + weight.sum().to(x.dtype)
        if values is None:
            values = context.inputs
            if (factor := values.shape[1] // x.shape[1]) > 1:
                values = cell_average(values.movedim(-1, 1), factor, x.ndim - 2).movedim(1, -1)
        return x + (values @ weight).to(x.dtype)
