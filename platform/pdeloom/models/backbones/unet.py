"""The U-Net of "Hybrid Latent Representations for PDE Emulation"."""

from itertools import pairwise

from torch import Tensor, nn

from pdeloom.models.backbones.interface import Backbone, BackboneSettings, Sizes
from pdeloom.models.layers.convnext import BlockSettings, Level
from pdeloom.models.layers.convolution import Downsample, Periodic, Upsample


class UnetSettings(BackboneSettings, BlockSettings):
    type: str = "unet"
    """The backbone's name."""
    widths: Sizes = (32, 48)
    """The features at each level, from the full grid to the bottleneck. Each halves the grid."""

    @property
    def channels(self) -> int:
        return self.widths[0]

    def backbone(self, ndim: int) -> Backbone:
        return Unet(self, ndim)


class Unet(Backbone):
    def __init__(self, settings: UnetSettings, ndim: int) -> None:
        super().__init__()
        self.inputs = self.outputs = settings.channels
        inner: nn.Module = Level(settings, ndim, settings.widths[-1], bottleneck=True)
        for coarse, fine in pairwise(reversed(settings.widths)):
            inner = _Around(inner, settings, ndim, fine, coarse)
        self.levels = inner

    def forward(self, x: Tensor, periodic: Periodic, weights: Tensor | None = None) -> Tensor:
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
