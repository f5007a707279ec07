"""The `neuraloperator` package's FNO as a model of our own, so that it trains as ours do."""

from collections.abc import Sequence

import torch
from neuralop.models import FNO
from torch import Tensor, nn

from pdeloom import Context, WindowModel
from pdeloom.fields.description import Description


class _AsPairs(nn.Module):
    """pdeloom's optimiser takes no complex parameters."""

    def __init__(self, values: Tensor) -> None:
        super().__init__()
        self.spectrum = nn.Parameter(torch.view_as_real(values.detach()).clone())

    def __getitem__(self, index: tuple[slice, ...]) -> Tensor:
        return torch.view_as_complex(self.spectrum)[index]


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
        for convolution in self.network.fno_blocks.convs:
            convolution.weight = _AsPairs(convolution.weight.to_tensor())

    def state_dict(self, *args: object, **kwargs: object) -> dict[str, Tensor]:
        found = super().state_dict(*args, **kwargs)
        return {name: value for name, value in found.items() if isinstance(value, Tensor)}

    def predict(self, frames: Tensor, context: Context) -> Tensor:
        change = context.change.view(-1, *[1] * (frames.ndim - 3))
        read = torch.cat([frames.diff(dim=1) / change, frames[:, -1:]], 1)
        return frames[:, -1] + self.network(read.flatten(1, 2)) * change
