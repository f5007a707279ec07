"""Per-source adapters on shared layers, so that the sources of a mix do not interfere."""

import torch
from torch import Tensor, nn

from pdeloom.models.layers.linear import Linear, matmul


class SourceAdapter(nn.Module):
    """For each source, what it adds to a shared weight and bias. It starts at nothing.

    Like a field table it is one parameter, and a single source has no need of it.
    """

    def __init__(self, sources: int, weight: Tensor) -> None:
        super().__init__()
        self.outputs = len(weight)
        self.weight = self.bias = None
        if sources > 1:
            self.weight = nn.Parameter(torch.zeros(sources * self.outputs, *weight.shape[1:]))
            self.bias = nn.Parameter(torch.zeros(sources * self.outputs))

    def forward(self, weight: Tensor, bias: Tensor, source: int) -> tuple[Tensor, Tensor]:
        if self.weight is None or self.bias is None:
            return weight, bias
        rows = slice(source * self.outputs, (source + 1) * self.outputs)
        return weight + self.weight[rows], bias + self.bias[rows]


class AdaptedLinear(Linear):
    def __init__(self, inputs: int, outputs: int, sources: int) -> None:
        super().__init__(inputs, outputs)
        self.own = SourceAdapter(sources, self.weight)

    def forward(self, x: Tensor, source: int) -> Tensor:  # type: ignore[override]
        weight, bias = self.own(self.weight, self.bias, source)
        return matmul(x, weight.T, bias)
