"""DilResNet, from "Learned Coarse Models for Efficient Turbulence Simulation"."""

from typing import Self

from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import silu

from pdeloom.models.backbones.interface import Backbone, BackboneSettings, Sizes
from pdeloom.models.backbones.model import BackboneModelSettings
from pdeloom.models.layers.convolution import Conv, Periodic


class DilatedResnetSettings(BackboneSettings):
    type: str = "dilated_resnet"
    """The backbone's name."""
    width: PositiveInt = 48
    """The number of features."""
    blocks: PositiveInt = 4
    """The number of residual blocks."""
    dilations: Sizes = (1, 2, 4, 8, 4, 2, 1)
    """The dilation of each convolution in a block."""

    @property
    def channels(self) -> int:
        return self.width

    def backbone(self, ndim: int) -> Backbone:
        return DilatedResnet(self, ndim)


class DilresnetSettings(DilatedResnetSettings, BackboneModelSettings):
    """The same backbone as a model of its own."""

    type: str = "dilresnet"
    """The model's name."""

    def made_local(self) -> Self:
        return self


class DilatedResnet(Backbone):
    """Reaches far through dilated convolutions, and stays at one resolution."""

    def __init__(self, settings: DilatedResnetSettings, ndim: int) -> None:
        super().__init__()
        width, dilations = settings.width, settings.dilations * settings.blocks
        self.inputs = self.outputs = width
        self.per_block = len(settings.dilations)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in dilations)
        self.convs = nn.ModuleList(Conv(ndim, width, width, 3, step) for step in dilations)

    def forward(self, x: Tensor, periodic: Periodic, weights: Tensor | None = None) -> Tensor:
        y = x
        for count, (norm, conv) in enumerate(zip(self.norms, self.convs, strict=True), 1):
            y = conv(silu(norm(y)), periodic)
            if count % self.per_block == 0:
                x = y = x + y
        return x
