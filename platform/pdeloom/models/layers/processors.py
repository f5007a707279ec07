"""The networks that can step a coarse grid, by the name that `model.processor.type` gives."""

from itertools import pairwise
from typing import Annotated

from pydantic import BeforeValidator, Field, PositiveInt, SerializeAsAny
from torch import Tensor, nn
from torch.nn.functional import silu

from pdeloom.base.settings import Settings, by_type
from pdeloom.models.layers.convnext import BlockSettings, Level
from pdeloom.models.layers.convolution import Conv, Downsample, Periodic, Upsample

Sizes = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]


class ProcessorSettings(Settings):
    """Builds a module whose `forward(x, periodic)` keeps the shape [batch, x(, y), channels]."""

    type: str

    @property
    def channels(self) -> int:
        raise NotImplementedError

    def build(self, ndim: int) -> nn.Module:
        raise NotImplementedError


class UnetSettings(ProcessorSettings, BlockSettings):
    type: str = "unet"
    # From the rollout grid down to the bottleneck, each on half the grid of the one before.
    widths: Sizes = (32, 48)

    @property
    def channels(self) -> int:
        return self.widths[0]

    def build(self, ndim: int) -> nn.Module:
        return Unet(self, ndim)


class Unet(nn.Module):
    def __init__(self, settings: UnetSettings, ndim: int) -> None:
        super().__init__()
        inner: nn.Module = Level(settings, ndim, settings.widths[-1], bottleneck=True)
        for coarse, fine in pairwise(reversed(settings.widths)):
            inner = _Around(inner, settings, ndim, fine, coarse)
        self.levels = inner

    def forward(self, x: Tensor, periodic: Periodic) -> Tensor:
        return self.levels(x, periodic)


class _Around(nn.Module):
    """One resolution of a U-Net, on the way down and on the way up."""

    def __init__(
        self, inner: nn.Module, settings: BlockSettings, ndim: int, fine: int, coarse: int
    ) -> None:
        super().__init__()
        self.before = Level(settings, ndim, fine)
        self.down = Downsample(ndim, fine, coarse)
        self.inner = inner
        self.up = Upsample(ndim, coarse, fine)
        self.after = Level(settings, ndim, fine)

    def forward(self, x: Tensor, periodic: Periodic) -> Tensor:
        x = self.before(x, periodic)
        x = x + self.up(self.inner(self.down(x), periodic), x.shape[1:-1])
        return self.after(x, periodic)


class DilatedResnetSettings(ProcessorSettings):
    type: str = "dilated_resnet"
    width: PositiveInt = 48
    blocks: PositiveInt = 4
    dilations: Sizes = (1, 2, 4, 8, 4, 2, 1)

    @property
    def channels(self) -> int:
        return self.width

    def build(self, ndim: int) -> nn.Module:
        return DilatedResnet(self, ndim)


class DilatedResnet(nn.Module):
    """Reaches far through dilated convolutions, and stays at one resolution."""

    def __init__(self, settings: DilatedResnetSettings, ndim: int) -> None:
        super().__init__()
        width, dilations = settings.width, settings.dilations * settings.blocks
        self.per_block = len(settings.dilations)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in dilations)
        self.convs = nn.ModuleList(Conv(ndim, width, width, 3, step) for step in dilations)

    def forward(self, x: Tensor, periodic: Periodic) -> Tensor:
        y = x
        for count, (norm, conv) in enumerate(zip(self.norms, self.convs, strict=True), 1):
            y = conv(silu(norm(y)), periodic)
            if count % self.per_block == 0:
                x = y = x + y
        return x


PROCESSORS: dict[str, type[ProcessorSettings]] = {
    "unet": UnetSettings,
    "dilated_resnet": DilatedResnetSettings,
}


AnyProcessor = Annotated[
    SerializeAsAny[ProcessorSettings],
    BeforeValidator(lambda given: by_type(given, PROCESSORS, "unet", "processor")),
]
