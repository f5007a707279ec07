"""A second device, as strict as CUDA, that calls itself `meta` and holds CPU numbers.

It also counts what would make a GPU's host wait: reading a value, and a blocking copy.
"""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE, aten = torch.device("meta"), torch.ops.aten
# As on CUDA, these may mix the devices. So may a CPU tensor of no dimensions.
MIXING = {aten.copy_, aten.index, aten.index_put_, aten.index_put, aten._index_put_impl_}
READING = {aten._local_scalar_dense, aten.nonzero, aten.equal, aten.masked_select}


class Strict(torch.Tensor):
    @staticmethod
    def __new__(cls, held):
        layout = held.shape, held.stride(), held.storage_offset()
        self = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=held.dtype, device=DEVICE)
        self.held = held
        return self

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise RuntimeError(f"{func} outside strict_device()")

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"Strict({self.held})"


class Dispatch(TorchDispatchMode):
    waits = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, op = kwargs or {}, func.overloadpacket
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        there, asked = any(isinstance(x, Strict) for x in tensors), kwargs.get("device")
        if not there and asked != DEVICE:
            return func(*args, **kwargs)
        strays = [x for x in tensors if not isinstance(x, Strict) and x.ndim]
        if there and strays and (op not in MIXING or (op != aten.copy_ and args[0].is_cpu)):
            raise RuntimeError(f"{func}: expected all tensors to be on the same device")
        crosses = op == aten._to_copy and asked is not None and there != (asked == DEVICE)
        blocking = crosses and not kwargs.get("non_blocking")
        self.waits += bool(op in READING or blocking or (there and strays))
        inner, options = tree_map_only(Strict, lambda x: x.held, (args, kwargs))
        result = func(*inner, **options | ({"device": torch.device("cpu")} if asked else {}))
        if (asked and asked != DEVICE) or (op == aten.copy_ and args[0].is_cpu):
            return result
        if torch.Tag.inplace_view in func.tags:
            with torch._C._DisableTorchDispatch():
                func(*args, **kwargs)
            return args[0]
        result = tree_map_only(torch.Tensor, Strict, result)
        return return_and_correct_aliasing(func, args, kwargs, result) if there else result


class Functions(TorchFunctionMode):
    """Torch drops the numbers of a list that it turns into a `meta` tensor."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func in (torch.tensor, torch.as_tensor) and kwargs.get("device") == DEVICE:
            return func(*args, **kwargs | {"device": None}).to(DEVICE)
        if func is torch.Tensor.new_tensor and args[0].is_meta:
            return torch.tensor(args[1], dtype=args[0].dtype).to(DEVICE)
        if func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and args[0].is_meta:
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(torch.tensor(p) if isinstance(p, list) else p for p in parts)
            values = [torch.as_tensor(value, dtype=args[0].dtype) for value in args[2:]]
            return func(args[0], index, *values)
        return func(*args, **kwargs)


@contextmanager
def strict_device():
    autocast, is_enabled = torch.autocast, torch.is_autocast_enabled
    with (
        patch("torch.is_autocast_enabled", lambda *_: is_enabled("cpu")),
        patch("torch.autocast", lambda _, *args, **options: autocast("cpu", *args, **options)),
        patch("torch.nn.utils.clip_grad._device_has_foreach_support", lambda _: True),
        Functions(),
        Dispatch() as dispatch,
    ):
        yield dispatch
