"""DilResNet, from "Learned Coarse Models for Efficient Turbulence Simulation"."""

from typing import Self

from pydantic import PositiveInt
from torch import Tensor

from pdeloom.fields.description import Grid
from pdeloom.models.baselines.frame import Network, NetworkSettings
from pdeloom.models.layers.processors import DilatedResnetSettings, Sizes


class DilresnetSettings(NetworkSettings):
    type: str = "dilresnet"
    width: PositiveInt = 48
    blocks: PositiveInt = 4
    dilations: Sizes = (1, 2, 4, 8, 4, 2, 1)

    def made_local(self) -> Self:
        return self

    def network(self, ndim: int) -> Network:
        return Dilresnet(self, ndim)


class Dilresnet(Network):
    def __init__(self, s: DilresnetSettings, ndim: int) -> None:
        super().__init__()
        self.inputs = self.outputs = s.width
        sizes = DilatedResnetSettings(width=s.width, blocks=s.blocks, dilations=s.dilations)
        self.blocks = sizes.build(ndim)

    def forward(self, x: Tensor, grid: Grid) -> Tensor:
        return self.blocks(x, grid.periodic)
