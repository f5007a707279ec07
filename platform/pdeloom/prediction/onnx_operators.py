"""Operations that ONNX or its runtime lacks, written with those that it has."""

from collections.abc import Callable
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.overrides import TorchFunctionMode

_MULTIPLY = (torch.mul, Tensor.mul, Tensor.__mul__, Tensor.__rmul__)
_ADDCMUL: dict[Any, Callable[..., Tensor]] = {
    torch.addcmul: torch.add,
    Tensor.addcmul_: Tensor.add_,
}


def solve(a: Float[Tensor, "*batch n n"], b: Float[Tensor, "*batch n k"]) -> Tensor:
    """The x of a x = b, by Gauss-Jordan elimination with partial pivoting, in float64."""
    size, table = a.shape[-1], torch.cat([a, b], -1).double()
    rows = torch.arange(size, device=a.device)[:, None]
    unused, pivots = torch.ones_like(table[..., :1]), []
    for _ in range(size):
        column, table = table[..., :1], table[..., 1:]
        pivot = (rows == (column.abs() * unused).argmax(-2, keepdim=True)).double()
        table = table - (column - pivot) * (pivot.mT @ table) / (pivot.mT @ column)
        unused = unused - pivot
        pivots.append(pivot)
    return (torch.cat(pivots, -1).mT @ table).to(b.dtype)


def _where(condition: Tensor, yes: Tensor, no: Tensor) -> Tensor:
    return (condition & yes) | (~condition & no)


def _clamp(x: Tensor, *limits: Any, **named: Any) -> Tensor:
    """The converter fails on a whole number beside a real one."""
    return x.clamp(*(float(one) if isinstance(one, int) else one for one in limits), **named)


def _split(x: Tensor, sizes: int | list[int], dim: int = 0) -> tuple[Tensor, ...]:
    return tuple(map(torch.view_as_complex, torch.view_as_real(x).split(sizes, dim % x.ndim)))


def _to_complex(x: Tensor, dtype: torch.dtype) -> Tensor:
    pairs = torch.view_as_real(x) if x.is_complex() else torch.stack([x, torch.zeros_like(x)], -1)
    return torch.view_as_complex(pairs.to(dtype.to_real()))


def _is_complex(x: Any) -> bool:
    return x.is_complex() if isinstance(x, Tensor) else isinstance(x, complex)


def _scaled(real: Any, z: Any) -> Tensor:
    """The converter broadcasts a real factor against the pairs that stand for complex numbers."""
    return torch.view_as_complex(torch.stack([real * z.real, real * z.imag], -1))


class OnnxOperators(TorchFunctionMode):
    """A model that is traced under this calls the replacements."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.where and len(args) == 3 and torch.result_type(*args[1:]) == torch.bool:
            return _where(*args)
        if func in (torch.clamp, Tensor.clamp) and args[0].is_floating_point():
            return _clamp(*args, **kwargs)
        if func in (torch.amax, Tensor.amax) and len(args) == 1 and not kwargs:
            return args[0].max()
        if func is torch.linalg.solve and args[0].ndim == args[1].ndim and not kwargs:
            return solve(*args)
        if func is torch.linalg.solve_ex and args[0].ndim == args[1].ndim and not kwargs:
            return solve(*args), None
        if func is Tensor.split and args[0].is_complex():
            return _split(*args, **kwargs)
        if func in _ADDCMUL and args[0].is_complex():
            return _ADDCMUL[func](args[0], args[1] * args[2], alpha=kwargs.get("value", 1))
        if func in _MULTIPLY and len(args) == 2 and sum(map(_is_complex, args)) == 1:
            return _scaled(*sorted(args, key=_is_complex))
        if func is Tensor.to and isinstance(args[-1], torch.dtype) and args[-1].is_complex:
            return _to_complex(args[0], args[-1])
        return func(*args, **kwargs)
