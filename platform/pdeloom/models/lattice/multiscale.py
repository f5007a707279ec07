"""A propagator of convolutions, on the lattice of tokens and on one twice as fine.

The fine lattice resolves shocks and fronts, and the coarse one carries information far.
"""

from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import silu

from pdeloom.models.layers.convolution import Periodic, convolve
from pdeloom.models.layers.linear import Linear
from pdeloom.models.layers.own import OwnLinear, SourceTable
from pdeloom.models.layers.slots import group_size, grouped, ungrouped


class _Neighbours(nn.Conv2d):
    """A line takes the 3 x 3 taps as nine in a row."""

    def __init__(self, width: int, sources: int, dimensions: int) -> None:
        super().__init__(width, width, (9 if dimensions == 3 else 3, 3))
        self.own = SourceTable(sources, self.weight)

    def forward(self, x: Tensor, periodic: Periodic, source: int, spacing: int) -> Tensor:  # type: ignore[override]
        weight, bias = self.own(self.weight, self.bias, source)
        kernel = weight if len(periodic) > 1 else weight.flatten(2)[:, :, None]
        return convolve(x, kernel, bias, periodic, spacing)


class _Block(nn.Module):
    """A transformer block with a convolution in the place of attention."""

    def __init__(self, width: int, mlp_ratio: float, dimensions: int, sources: int = 1) -> None:
        super().__init__()
        hidden = max(1, round(mlp_ratio * width))
        self.mixing_norm, self.mixing = nn.LayerNorm(width), _Neighbours(width, sources, dimensions)
        self.mlp_norm = nn.LayerNorm(width)
        self.mlp = nn.ModuleDict(
            {"up": OwnLinear(width, 2 * hidden, sources), "down": OwnLinear(hidden, width, sources)}
        )

    def forward(self, x: Tensor, periodic: Periodic, source: int, spacing: int = 1) -> Tensor:
        x = x + self.mixing(self.mixing_norm(x), periodic, source, spacing)
        gate, value = self.mlp["up"](self.mlp_norm(x), source).chunk(2, -1)
        return x + self.mlp["down"](silu(gate) * value, source)


class MultiscalePropagator(nn.Module):
    """Each of `sources` has its own way into the coarse blocks and out of them."""

    def __init__(
        self, width: int, depth: int, mlp_ratio: float, sources: int, dimensions: int, local: bool
    ) -> None:
        super().__init__()
        self.local, fine, group = local, max(1, width // 2), group_size(dimensions)
        self.before = _Block(fine, mlp_ratio, dimensions, sources)
        self.merge = Linear(group * fine, width)
        self.blocks = nn.ModuleList(_Block(width, mlp_ratio, dimensions) for _ in range(depth))
        self.split = OwnLinear(width, group * fine, sources)
        self.after = _Block(fine, mlp_ratio, dimensions, sources)

    def forward(
        self, fine: Float[Tensor, "batch *lattice width"], periodic: Periodic, source: int
    ) -> Tensor:
        fine = self.before(fine, periodic, source)
        tokens = self.merge(grouped(fine)).to(fine.dtype)
        # On a large lattice, later blocks space their taps ever wider, to reach across it.
        side = max(tokens.shape[1:-1]) / (4 if len(periodic) == 1 else 1)
        widest = side / 4 if side > 8 and not self.local else 1
        for number, block in enumerate(self.blocks):
            spacing = round(widest ** (number / max(1, len(self.blocks) - 1)))
            tokens = block(tokens, periodic, source, spacing)
        return self.after(fine + ungrouped(self.split(tokens, source)), periodic, source)
