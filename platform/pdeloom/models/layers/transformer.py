"""A pre-norm transformer block."""

from einops import rearrange
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from pdeloom.models.layers.linear import Linear
from pdeloom.models.layers.mlp import FeedForward


def check_heads(heads: int, width: int) -> None:
    if width % heads:
        raise ValueError(f"heads ({heads}) must divide width ({width}).")


class Block(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int, gated: bool) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = Linear(width, 3 * width)
        self.merge = Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.mlp = FeedForward(width, hidden, gated)

    def forward(
        self,
        tokens: Float[Tensor, "batch token width"],
        bias: Float[Tensor, "1 head token token"] | None = None,
    ) -> Float[Tensor, "batch token width"]:
        qkv = self.qkv(self.attention_norm(tokens))
        q, k, v = rearrange(qkv, "b m (three h d) -> three b h m d", three=3, h=self.heads)
        mixed = scaled_dot_product_attention(q, k, v, attn_mask=bias)
        tokens = tokens + self.merge(rearrange(mixed, "b h m d -> b m (h d)"))
        return tokens + self.mlp(self.mlp_norm(tokens))
