"""The one rule for when a rollout has blown up. It needs no truth."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from pdeloom.base.errors import BlowUpError
from pdeloom.base.tracing import found, seen

# A field's range covers its train split and the rollout's own history. A frame has blown up if it
# is not finite, or leaves that range widened this many times about its middle.
BLOW_UP = 10


class Watch:
    """Over the rollouts from one batch of histories. Frames are as the stepper takes them."""

    def __init__(
        self,
        history: Float[Tensor, "batch time field *grid"],
        trained: Float[np.ndarray, "3 field"],
        names: Sequence[str],
        masked: bool,
    ) -> None:
        """`trained` has the train split's minima, maxima and scales."""
        low, high, scale = torch.from_numpy(trained).to(history.device)
        values = history.detach().transpose(1, 2).flatten(2)
        low = torch.minimum(low, values.nan_to_num(torch.inf).amin(2))
        high = torch.maximum(high, values.nan_to_num(-torch.inf).amax(2))
        # A field that was constant, or a vector's idle component, has next to no range.
        reach = BLOW_UP * torch.maximum((high - low) / 2, scale)
        self._low, self._high = (((low + high) / 2 + s * reach)[..., None].float() for s in (-1, 1))
        self._masked, self._names = masked, names

    def lost(self, frame: Float[Tensor, "batch field *grid"]) -> Bool[Tensor, "batch field"]:
        values = frame.detach().flatten(2)
        if self._masked:
            # The stepper keeps NaN for the mask, and makes a lost value infinite.
            return ((values < self._low) | (values > self._high)).any(2)
        low, high = torch.aminmax(values, dim=2, keepdim=True)
        return ~((low >= self._low) & (high <= self._high))[..., 0]

    def sound(self, frames: Iterable[Tensor]) -> Iterator[Tensor]:
        """The frames, until one that has blown up, which raises."""
        for done, frame in enumerate(frames):
            if found(lost := self.lost(frame)):
                raise BlowUpError(self._account(seen(lost).flatten(0, -2), done), done)
            yield frame

    def _account(self, lost: Tensor, done: int) -> str:
        rollout, field = lost.nonzero()[0].tolist()
        which = f"Rollout {rollout} of the batch" if len(lost) > 1 else "The rollout"
        way_out = (
            f"The last sound step is {done}, and those shortly before it may be poor too. Ask for "
            "fewer steps, or train on longer trajectories."
            if done
            else "No step is sound. Check the units of the history and the inputs."
        )
        return (
            f"{which} blew up at step {done + 1}: '{self._names[field]}' is not finite, or beyond "
            f"{BLOW_UP} times the range of its training data and its start. {way_out}"
        )
