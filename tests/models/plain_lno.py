"""The paper's LNO, transcribed with no thought for speed. The rewritten model is held to it."""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu

from pdeloom.models.lno.model import Lno


class Mlp(nn.Module):
    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(inputs, width), nn.Linear(width, outputs)
        self.middle = nn.ModuleList(nn.Linear(width, width) for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        x = gelu(self.first(x))
        for layer in self.middle:
            x = gelu(layer(x)) + x
        return self.last(x)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.q, self.k, self.v, self.merge = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)

    def forward(self, z: Tensor) -> Tensor:
        x = self.norm1(z)
        q, k, v = (f(x).unflatten(-1, (8, -1)).transpose(1, 2) for f in (self.q, self.k, self.v))
        attention = (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1)
        z = z + self.merge((attention @ v).transpose(1, 2).flatten(2))
        return z + self.down(gelu(self.up(self.norm2(z))))


class PlainLno(nn.Module):
    def __init__(self, tokens: int, width: int, depth: int, fields: int = 1) -> None:
        super().__init__()
        self.trunk, self.score = Mlp(2, width, width), Mlp(width, width, tokens)
        self.branch, self.output = Mlp(2 + 10 * fields, width, width), Mlp(width, width, fields)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(depth)))

    def forward(self, coordinates: Tensor, values: Tensor) -> Tensor:
        """[batch, point, 2] and [batch, point, 10 * field] give [batch, point, field]."""
        score = self.score(self.trunk(coordinates))
        z = score.softmax(1).mT @ self.branch(torch.cat([coordinates, values], -1))
        return self.output(score.softmax(2) @ self.blocks(z))


def in_plain_layout(model: Lno, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """A one-source model's weights, or their gradients, under `PlainLno`'s names."""
    table = tensors["branch.fields.table"].permute(2, 1, 0).flatten(1)
    plain = {
        "branch.first.weight": torch.cat([tensors["branch.place.weight"], table], 1),
        "branch.first.bias": tensors["branch.place.bias"],
        "output.last.weight": tensors["output.fields.table"][:, 0],
        "output.last.bias": tensors["output.fields.bias"][:, 0],
    }
    layers = {"branch.last": "branch.lift", "output.first": "output.lower"}
    for name, own in (("trunk", "trunk"), ("score", "phca.scores")):
        layers |= {f"{name}.first": f"{own}.0", f"{name}.last": f"{own}.2"}
        layers |= {f"{name}.middle.{i}": f"{own}.1.layers.{i}" for i in range(2)}
    for name in ("branch", "output"):
        layers |= {f"{name}.middle.{i}": f"{name}.hidden.layers.{i}" for i in range(2)}
    parts = {"norm1": "attention_norm", "norm2": "mlp_norm", "merge": "merge"}
    parts |= {"up": "mlp.up", "down": "mlp.down"}
    for i in range(model.settings.depth):
        layers |= {f"blocks.{i}.{a}": f"propagator.blocks.{i}.{b}" for a, b in parts.items()}
        for kind in ("weight", "bias"):
            thirds = tensors[f"propagator.blocks.{i}.qkv.{kind}"].chunk(3)
            plain |= {f"blocks.{i}.{n}.{kind}": t for n, t in zip("qkv", thirds, strict=True)}
    for kind in ("weight", "bias"):
        plain |= {f"{name}.{kind}": tensors[f"{own}.{kind}"] for name, own in layers.items()}
    return plain
