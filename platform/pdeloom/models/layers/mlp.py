"""Pointwise networks."""

from torch import Tensor, nn
from torch.nn.functional import gelu, silu

from pdeloom.models.layers.linear import Linear


class ResidualLayers(nn.Module):
    """The inside of an MLP: GELU, then residual GELU layers of one width."""

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Linear(width, width) for _ in range(layers))

    def forward(self, x: Tensor) -> Tensor:
        x = gelu(x)
        for layer in self.layers:
            x = x + gelu(layer(x))
        return x


def residual_mlp(inputs: int, width: int, outputs: int, layers: int) -> nn.Sequential:
    return nn.Sequential(
        Linear(inputs, width), ResidualLayers(width, layers), Linear(width, outputs)
    )


class FeedForward(nn.Module):
    """A transformer's MLP. Gated, it can multiply features, as advection terms do."""

    def __init__(self, width: int, hidden: int, gated: bool) -> None:
        super().__init__()
        self.gated = gated
        self.up = Linear(width, 2 * hidden if gated else hidden)
        self.down = Linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        if not self.gated:
            return self.down(gelu(self.up(x)))
        gate, value = self.up(x).chunk(2, -1)
        return self.down(silu(gate) * value)
