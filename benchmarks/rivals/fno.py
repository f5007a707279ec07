"""The `neuraloperator` package's FNO as a model of our own, so that it trains as ours do."""

from collections.abc import Sequence

import torch
from neuralop.models import FNO
from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization

from pdeloom import Context, WindowModel
from pdeloom.fields.description import Description


class _AsPairs(nn.Module):
    """pdeloom's optimiser takes no complex parameters."""

    def forward(self, pairs: Tensor) -> Tensor:
        return torch.view_as_complex(pairs)

    def right_inverse(self, values: Tensor) -> list[Tensor]:
        return [torch.view_as_real(values).clone()]


class TheirFno(WindowModel):
    """Like ours, it reads and predicts changes in units of a typical one, and pads at walls."""

    def __init__(
        self, sources: Sequence[Description], history: int, width: int = 16, modes: int = 16
    ) -> None:
        super().__init__()
        (source,) = sources
        fields, padding = len(source.fields), None if all(source.grid.periodic) else 0.0625
        kept = (modes,) * source.grid.ndim
        self.network = FNO(kept, history * fields, fields, width, 4, domain_padding=padding)
        for module in list(self.network.modules()):
            for name, parameter in list(module.named_parameters(recurse=False)):
                if parameter.is_complex():
                    register_parametrization(module, name, _AsPairs(), unsafe=True)

    def state_dict(self, *args: object, **kwargs: object) -> dict[str, Tensor]:
        found = super().state_dict(*args, **kwargs)
        return {name: value for name, value in found.items() if isinstance(value, Tensor)}

    def predict(self, frames: Tensor, context: Context) -> Tensor:
        change = context.change.view(-1, *[1] * (frames.ndim - 3))
        read = torch.cat([frames.diff(dim=1) / change, frames[:, -1:]], 1)
        return frames[:, -1] + self.network(read.flatten(1, 2)) * change
