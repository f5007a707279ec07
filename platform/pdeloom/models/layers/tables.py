"""Weights keyed by (source, field).

Each table is one parameter with a row per field of every source. So every worker touches every
parameter in every step, as ZeRO needs, and fine-tuning adds rows.
"""

from collections.abc import Sequence

import torch
from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn

from pdeloom.fields.description import Description
from pdeloom.models.layers.linear import matmul


class FieldTable(nn.Module):
    """A module whose parameters all have one row per (source, field)."""

    def inherit(self, name: str, row: int, inherited: Tensor) -> None:
        """Start one `row` of the parameter `name` from the values `inherited` from a parent."""
        self.get_parameter(name).data[row] = inherited


class FieldInput(FieldTable):
    """A linear map from a window of one source's fields to features.

    Args:
        sources: All sources of the model. Each field of each has weights of its own.
        history: The number of frames in a window.
        width: The number of features.
        bias: Whether to add a learned bias for each field.
    """

    def __init__(
        self, sources: Sequence[Description], history: int, width: int, bias: bool = False
    ) -> None:
        super().__init__()
        rows = [len(source.fields) for source in sources for _ in source.fields]
        bound = (torch.tensor(rows) * history).rsqrt()[:, None, None]
        self.table = nn.Parameter(torch.empty(len(rows), history, width).uniform_(-1, 1) * bound)
        self.bias = nn.Parameter(torch.randn(len(rows), width) / 4) if bias else None

    def forward(self, window: Float[Tensor, "... time field"], rows: slice) -> Tensor:
        """The features of `window`. `rows` are its source's, from `context.rows`."""
        weight = rearrange(self.table[rows], "field time width -> (time field) width")
        bias = None if self.bias is None else self.bias[rows].sum(0)
        return matmul(window.flatten(-2), weight, bias)

    def inherit(self, name: str, row: int, inherited: Tensor) -> None:
        """As for any field table, with `inherited` cut or padded for this `row` of `name`."""
        if name != "table":
            return super().inherit(name, row, inherited)
        # Windows of different lengths share their newest frames; older ones start unread.
        shared = min(len(inherited), self.table.shape[1])
        self.table.data[row] = 0
        self.table.data[row, -shared:] = inherited[-shared:]
        return None


class FieldOutput(FieldTable):
    """A linear map from features to values for each of one source's fields.

    Args:
        sources: All sources of the model. Each field of each has weights of its own.
        width: The number of features.
        per_field: The number of values for each field.
        gain: A factor on the initial weights.
    """

    def __init__(
        self, sources: Sequence[Description], width: int, per_field: int = 1, gain: float = 1.0
    ) -> None:
        super().__init__()
        rows, bound = sum(len(source.fields) for source in sources), gain * width**-0.5
        self.table = nn.Parameter(torch.empty(rows, per_field, width).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(rows, per_field))

    def forward(self, features: Float[Tensor, "... width"], rows: slice) -> Tensor:
        """`features` as [..., field * per_field]. `rows` are the source's, from `context.rows`."""
        # bfloat16 would round the answer to three digits.
        with torch.autocast(features.device.type, enabled=False):
            weight = self.table[rows].flatten(0, 1)
            return nn.functional.linear(
                features.to(weight.dtype), weight, self.bias[rows].flatten()
            )
