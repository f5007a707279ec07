"""A plain `nn.Module` from [batch, channel, *grid] to the same, as an autoregressive model."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pdeloom.base.errors import UsageError
from pdeloom.base.source_code import blamed_on
from pdeloom.fields.description import Description
from pdeloom.models.step import AutoregressiveModel, Output, State


class PlainModule(AutoregressiveModel):
    """The network reads the history and the inputs, and writes each field's change in one frame.

    A source with fewer fields or inputs than another leaves the spare channels at 0.
    """

    reads_inputs = True

    def __init__(self, network: nn.Module, sources: Sequence[Description]) -> None:
        super().__init__()
        self.network = network
        self.any_resolution = getattr(network, "any_resolution", False)
        self._fields, self._inputs = _widths(sources)

    @staticmethod
    def channels(sources: Sequence[Description], history: int) -> dict[str, int]:
        """The keywords that the network is built with."""
        fields, inputs = _widths(sources)
        return {"in_channels": history * fields + inputs, "out_channels": fields}

    @torch.no_grad()
    def check_grid(self, source: Description, history: int) -> None:
        """Refuse a grid that the network cannot take, by trying it."""
        x = torch.zeros(1, history * self._fields + self._inputs, *source.grid.shape)
        name = type(self.network).__name__
        with blamed_on(f"On {list(x.shape)}, a batch of '{source.name}', {name}"):
            output = self.eval().network(x)
        self._check_shape(x, output)

    def network_output(self, state: State) -> Output:
        frames, context = state.frames, state.context
        x = _padded(frames, 2, self._fields).flatten(1, 2)
        if context.inputs is not None:
            x = torch.cat([x, context.inputs.movedim(-1, 1)], 1)
        x = _padded(x, 1, frames.shape[1] * self._fields + self._inputs)
        self._check_shape(x, change := self.network(x))
        return Output(change[:, : frames.shape[2]])

    def _check_shape(self, x: Tensor, output: Any) -> None:
        wanted = [x.shape[0], self._fields, *x.shape[2:]]
        found = list(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
        if found != wanted:
            raise UsageError(
                f"{type(self.network).__name__} took {list(x.shape)} and returned {found}. It "
                f"must return a tensor [batch, out_channels, *grid] = {wanted}."
            )


def _widths(sources: Sequence[Description]) -> tuple[int, int]:
    return max(len(s.fields) for s in sources), max(len(s.channels) for s in sources)


def _padded(x: Tensor, dim: int, size: int) -> Tensor:
    missing = size - x.shape[dim]
    return nn.functional.pad(x, (0, 0) * (x.ndim - dim - 1) + (0, missing)) if missing else x


def make_trainable(model: nn.Module) -> None:
    """Make its state fit stages, ZeRO and safetensors, without changing what it computes.

    Complex weights are stored as real pairs, and parameters without gradients become buffers.
    """
    pairs: dict[Tensor, nn.Parameter] = {}
    for module in list(model.modules()):
        for name, weight in list(module.named_parameters(recurse=False)):
            if not weight.requires_grad:
                delattr(module, name)
                module.register_buffer(name, weight.detach())
            elif weight.is_complex():
                pair = nn.Parameter(torch.view_as_real(weight.detach()))
                delattr(module, name)
                module.add_module(f"{name}_pairs", source := _Pairs(pairs.setdefault(weight, pair)))
                module._buffers = _ComputedBuffers(module._buffers, name, source)
    model.register_state_dict_post_hook(_drop_metadata)


class _Pairs(nn.Module):
    def __init__(self, values: nn.Parameter) -> None:
        super().__init__()
        self.values = values

    def forward(self) -> Tensor:
        # In ZeRO's flat buffer a pair may start at an odd offset, where no complex view can.
        return torch.complex(*self.values.unbind(-1))


class _ComputedBuffers(dict[str, Any]):
    """A module's buffers, and attributes that are computed when they are read and never stored.

    torch's `parametrize` does this with a subclass, which tensorly's layers do not allow.
    """

    def __init__(self, buffers: dict[str, Any], name: str, source: nn.Module) -> None:
        super().__init__(buffers)
        self.sources: dict[str, nn.Module] = getattr(buffers, "sources", {}) | {name: source}

    def __contains__(self, name: object) -> bool:
        return name in self.sources or super().__contains__(name)

    def __missing__(self, name: str) -> Tensor:
        return self.sources[name]()


def _drop_metadata(module: nn.Module, state: dict[str, Any], prefix: str, _: Any) -> None:
    """Some libraries add their constructor's arguments, which only a pickle could hold."""
    for name in [name for name, value in state.items() if not isinstance(value, Tensor)]:
        if name.endswith("_extra_state"):
            raise UsageError(
                f"The model's state '{name}' is not a tensor, and a stored model holds nothing "
                "else. Return a tensor from get_extra_state, or use a buffer."
            )
        del state[name]
