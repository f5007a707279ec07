"""A model of your own: pdeloom train lnop-quick model.type=examples.small_conv:SmallConv"""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn.functional import gelu

import pdeloom


class SmallConv(pdeloom.WindowModel):
    # `width` and `depth` become model.width and model.depth in a config.
    def __init__(self, sources: Sequence, history: int, width: int = 24, depth: int = 3) -> None:
        super().__init__()
        ndim = sources[0].grid.ndim
        self.fields_in = pdeloom.FieldInput(sources, history, width, bias=True)
        self.inputs = pdeloom.InputEmbedding(sources, width)
        self.convs = nn.ModuleList(pdeloom.Conv(ndim, width, width, 3) for _ in range(depth))
        self.fields_out = pdeloom.FieldOutput(sources, width, gain=0.1)

    def predict(self, frames: Tensor, context: pdeloom.Context) -> Tensor:
        """From normalised frames [batch, time, field, x(, y)] to the next [batch, field, ...]."""
        x = self.inputs(self.fields_in(frames.movedim((1, 2), (-2, -1)), context.rows), context)
        for conv in self.convs:
            x = x + gelu(conv(x, context.description.grid.periodic))
        change = self.fields_out(x, context.rows) * context.change
        return frames[:, -1] + change.movedim(-1, 1)
