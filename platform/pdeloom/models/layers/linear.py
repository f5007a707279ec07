"""Matrix products that take the faster of torch's two CPU libraries."""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from pdeloom.base.tracing import is_transformed

# Below this many multiplications, the call costs more than the faster kernel saves.
_WORTHWHILE = 1 << 21


@cache
def _onednn_is_faster() -> bool:
    """MKL, which torch uses for float32, leaves half of an AMD core's AVX-512 units idle."""
    if not torch.backends.mkldnn.is_available() or not hasattr(torch.cpu, "get_capabilities"):
        return False
    cpu = torch.cpu.get_capabilities()
    return "AMD" in str(cpu.get("cpu_name")) and bool(cpu.get("avx512_f"))


def _onednn(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    # oneDNN falls back to a scalar loop unless `b` is dense in one order or the other.
    weight = b.T if b.is_contiguous() else b.T.contiguous()
    return torch.ops.mkldnn._linear_pointwise(a, weight, bias, "none", [], "")


class _OneDnnProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(a, b)
        return _onednn(a, b, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        a, b = ctx.saved_tensors
        for_a, for_b, for_bias = ctx.needs_input_grad
        # oneDNN's product has no derivative of its own, which a second one would need.
        product = torch.mm if torch.is_grad_enabled() or is_transformed() else _onednn
        grad, grad_b = grad.contiguous(), None
        if for_b:
            # The left factor is transposed by a copy, so the narrower one goes there.
            grad_b = product(a.T, grad) if a.shape[1] < grad.shape[1] else product(grad.T, a).T
        return product(grad, b.T) if for_a else None, grad_b, grad.sum(0) if for_bias else None


def matmul(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """a @ b + bias, for a of [..., inner] and b of [inner, columns]."""
    if (
        not torch.compiler.is_compiling()
        and a.is_cpu
        and a.dtype == b.dtype == torch.float32
        and a.numel() * b.shape[1] >= _WORTHWHILE
        and _onednn_is_faster()
        and torch.backends.mkldnn.enabled
        and not torch.is_autocast_enabled("cpu")
        and not is_transformed()
    ):
        return _OneDnnProduct.apply(a.flatten(0, -2), b, bias).unflatten(0, a.shape[:-1])
    return nn.functional.linear(a, b.T, bias)


def matmul_along(matrix: Tensor, x: Tensor, dim: int) -> Tensor:
    """Apply a matrix [new, old] to one inner axis. It transposes `x` only where that pays."""
    before, after = x.shape[:dim], x.shape[dim + 1 :]
    if after.numel() < 16:
        return nn.functional.linear(x.movedim(dim, -1).contiguous(), matrix).movedim(-1, dim)
    stack = x.reshape(math.prod(before), x.shape[dim], after.numel())
    product = torch.bmm(matrix.expand(stack.shape[0], -1, -1), stack)
    return product.view(*before, len(matrix), *after)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return matmul(input, self.weight.T, self.bias)
