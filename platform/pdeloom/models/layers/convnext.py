"""The blocks that mUnet, and HRE's encoder and decoder, are made of."""

from typing import Annotated, Literal

from einops import rearrange
from pydantic import AfterValidator, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention, silu

from pdeloom.base.settings import Settings
from pdeloom.models.layers.convolution import Conv, Periodic, dense_conv
from pdeloom.models.layers.linear import Linear

_HEAD_WIDTH = 32


def _odd(size: int) -> int:
    if size % 2 == 0:
        raise ValueError(f"a kernel of {size} has no centre. Use {size - 1} or {size + 1}.")
    return size


Kernel = Annotated[PositiveInt, AfterValidator(_odd)]


class BlockSettings(Settings):
    blocks: NonNegativeInt = 1
    """The number of blocks at each resolution."""
    depthwise_kernel: Kernel = 1
    """The kernel of a block's depthwise convolution. With 1 there is none."""
    kernels: tuple[Kernel, Kernel] = (3, 1)
    """The kernels of its two dense convolutions."""
    expansion: PositiveInt = 1
    """The width between those two, relative to the block's."""
    gated: bool = True
    """Multiply features by a gate, as advection terms multiply fields."""
    attention: bool = False
    """Add attention at each resolution: full at the bottleneck, and linear elsewhere."""


class ConvNext(nn.Module):
    def __init__(self, settings: BlockSettings, ndim: int, width: int) -> None:
        super().__init__()
        hidden, size = settings.expansion * width, settings.depthwise_kernel
        self.gated = settings.gated
        self.depthwise = Conv(ndim, width, width, size, groups=width) if size > 1 else None
        # Unnormalised, each gate squares its input, and a rollout soon overflows.
        self.norm = nn.LayerNorm(width)
        self.up = dense_conv(ndim, width, hidden * (1 + self.gated), settings.kernels[0])
        self.down = dense_conv(ndim, hidden, width, settings.kernels[1])

    def forward(self, x: Tensor, periodic: Periodic) -> Tensor:
        y = x if self.depthwise is None else self.depthwise(x, periodic)
        y = self.up(self.norm(y), periodic)
        if self.gated:
            gate, value = y.chunk(2, -1)
            return x + self.down(silu(gate) * value, periodic)
        return x + self.down(silu(y), periodic)


class Attention(nn.Module):
    """Among all points of a grid. The linear kind costs in proportion to their number."""

    def __init__(self, width: int, kind: Literal["linear", "full"]) -> None:
        super().__init__()
        self.kind, self.heads = kind, max(1, width // _HEAD_WIDTH)
        inner = self.heads * _HEAD_WIDTH
        self.norm = nn.LayerNorm(width)
        self.qkv = Linear(width, 3 * inner, bias=False)
        self.out = Linear(inner, width)

    def forward(self, x: Tensor, periodic: Periodic) -> Tensor:
        qkv = self.qkv(self.norm(x)).flatten(1, -2)
        query, key, value = rearrange(qkv, "b n (k h d) -> k b h n d", k=3, h=self.heads)
        if self.kind == "full":
            mixed = scaled_dot_product_attention(query, key, value)
        else:
            mixed = query.softmax(-1) @ (key.softmax(-2).mT @ value)
        return x + self.out(rearrange(mixed, "b h n d -> b n (h d)")).view_as(x)


class Level(nn.Module):
    """What happens at one resolution."""

    def __init__(
        self, settings: BlockSettings, ndim: int, width: int, bottleneck: bool = False
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(ConvNext(settings, ndim, width) for _ in range(settings.blocks))
        if settings.attention and bottleneck:
            self.layers.insert(settings.blocks // 2, Attention(width, "full"))
        elif settings.attention:
            self.layers.append(Attention(width, "linear"))

    def forward(self, x: Tensor, periodic: Periodic) -> Tensor:
        for layer in self.layers:
            x = layer(x, periodic)
        return x
