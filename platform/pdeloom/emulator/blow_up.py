"""The one rule for when a rollout has blown up. It needs no truth."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

from pdeloom.base.errors import BlowUpError
from pdeloom.base.tracing import found, is_transformed, seen
from pdeloom.data.growth import Growth

# A field's range covers its train split and the rollout's own history. A frame has blown up if it
# is not finite, or leaves that range widened this many times about its middle.
BLOW_UP = 10
# Where the training data grow, the range also widens by this many times their growth.
_GROWTH = 3


class BlowUpCheck:
    """Over the rollouts from one batch of histories. Frames are as the stepper takes them."""

    def __init__(
        self,
        history: Float[Tensor, "batch time field *grid"],
        trained: Float[np.ndarray, "3 field"],
        growth: Sequence[Sequence[Growth]],
        names: Sequence[str],
        masked: bool,
    ) -> None:
        """`trained` has the train split's minima, maxima and scales.

        `growth` is by field, for all rollouts or for each.
        """
        low, high, scale = torch.from_numpy(trained).to(history.device)
        values = history.detach().transpose(1, 2).flatten(2)
        low = torch.minimum(low, values.nan_to_num(torch.inf).amin(2))
        high = torch.maximum(high, values.nan_to_num(-torch.inf).amax(2))
        # A field that was constant, or a vector's idle component, has next to no range.
        self._reach = BLOW_UP * torch.maximum((high - low) / 2, scale)[..., None].float()
        self._middle = ((low + high) / 2)[..., None].float()
        self._growth = growth if any(one.rate for each in growth for one in each) else ()
        self._masked, self._names = masked, names

    def blown_up(
        self, frame: Float[Tensor, "batch field *grid"], step: int
    ) -> Bool[Tensor, "batch field"]:
        """`step` counts the predicted frames from 1."""
        values, reach = frame.detach().flatten(2), self._reach
        if self._growth:
            grown = [[[min(_GROWTH * g.over(step), 1e38)] for g in each] for each in self._growth]
            reach = reach + torch.tensor(grown).to(reach.device, non_blocking=True)
        floor, ceiling = self._middle - reach, self._middle + reach
        if self._masked:
            # The stepper keeps NaN for the mask, and makes a lost value infinite.
            return ((values < floor) | (values > ceiling)).any(2)
        low, high = torch.aminmax(values, dim=2, keepdim=True)
        return ~((low >= floor) & (high <= ceiling))[..., 0]

    def stable_frames(self, frames: Iterable[Tensor]) -> Iterator[Tensor]:
        """The frames, until one that has blown up, which raises."""
        for done, frame in enumerate(frames):
            if found(lost := self.blown_up(frame, done + 1)):
                raise BlowUpError(self._describe(seen(lost).flatten(0, -2), done), done)
            yield frame

    def stacked(self, frames: Iterable[Tensor]) -> Float[Tensor, "batch step field *grid"]:
        """All the frames. At a blow-up the other rollouts go on, and the error has them."""
        if is_transformed():
            return torch.stack(list(self.stable_frames(frames)), 1)
        kept, error = [], None
        stable = torch.ones(len(self._reach), dtype=torch.bool, device=self._reach.device)
        for done, frame in enumerate(frames):
            lost = self.blown_up(frame, done + 1)
            if error is None and found(lost):
                error = BlowUpError(self._describe(lost, done), done)
            if error is not None:
                if not (stable := stable & ~lost.any(1)).any():
                    break
                frame = torch.where(stable.view(-1, *[1] * (frame.ndim - 1)), frame, torch.nan)
            kept.append(frame)
        if error is None:
            return torch.stack(kept, 1)
        error.blown_up = (~stable).nonzero()[:, 0].tolist()
        error.rollouts = torch.stack(kept, 1) if kept else None
        if stable.any():
            error.args = (f"{error} The batch's other rollouts are in this error's `rollouts`.",)
        raise error

    def _describe(self, lost: Tensor, done: int) -> str:
        rollout, field = lost.nonzero()[0].tolist()
        which = f"Rollout {rollout} of the batch" if len(lost) > 1 else "The rollout"
        way_out = (
            f"The last sound step is {done}, and those shortly before it may be poor too. Ask for "
            "fewer steps, or train on longer trajectories."
            if done
            else "No step is sound. Check the units of the history and the inputs."
        )
        grows = ", allowing for their growth" * any(each[field].rate for each in self._growth)
        return (
            f"{which} blew up at step {done + 1}: '{self._names[field]}' is not finite, or beyond "
            f"{BLOW_UP} times the range of its training data and its start{grows}. {way_out}"
        )
