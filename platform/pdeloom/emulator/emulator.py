"""A model with its normalisation: physical units in, physical units out."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from pdeloom.base.errors import UsageError, suggest
from pdeloom.emulator.blueprint import Blueprint, KnownSource
from pdeloom.emulator.matching import describe_input
from pdeloom.fields.description import Description
from pdeloom.fields.resampling import resample
from pdeloom.models.interface import Context


@dataclass(frozen=True)
class Binding:
    """One source as an emulator sees it."""

    context: Context
    mean: Float[Tensor, "field *ones"]
    scale: Float[Tensor, "field *ones"]

    def normalise(self, frames: Tensor) -> Tensor:
        return (frames - self.mean) / self.scale

    def restore(self, frames: Tensor) -> Tensor:
        return frames * self.scale + self.mean


class Emulator(nn.Module):
    mean: Tensor
    scale: Tensor
    change: Tensor

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blueprint = blueprint
        self.sources = {source.description.name: source for source in blueprint.sources}
        self._rows = blueprint.rows()
        self.model = blueprint.model.build([s.description for s in blueprint.sources], self.history)
        mean, scale, change = torch.tensor(
            [
                field
                for s in blueprint.sources
                for field in zip(s.statistics.mean, s.scales(), s.statistics.change, strict=True)
            ]
        ).T
        tables = {"mean": mean, "scale": scale, "change": (change / scale).clamp(min=1e-5)}
        for name, table in tables.items():
            self.register_buffer(name, table.contiguous(), persistent=False)

    @classmethod
    def with_weights(cls, blueprint: Blueprint, weights: dict[str, Tensor]) -> Self:
        # Building draws initial weights, which must not move the caller's random stream.
        with torch.random.fork_rng(devices=[]):
            emulator = cls(blueprint)
        emulator.model.load_state_dict(weights)
        return emulator.eval()

    @property
    def history(self) -> int:
        """How many frames a prediction starts from."""
        return self.blueprint.history

    @property
    def horizon(self) -> int:
        """How many steps it was validated over."""
        return self.blueprint.horizon

    @property
    def finest_factor(self) -> int:
        """The finest grid that it predicts on, as a coarsening of the stored one."""
        return self.model.resolutions.decodes or self.model.resolutions.writes

    @property
    def device(self) -> torch.device:
        return self.mean.device

    def known(self, source: str | None) -> KnownSource:
        """A source by name. With None, the only one that the model was trained on."""
        if source is None:
            if len(names := self.blueprint.trained_on) > 1:
                raise UsageError(f"This model knows several sources. Name one: {', '.join(names)}.")
            source = names[0]
        if source not in self.sources:
            raise UsageError(
                f"This model has no source '{source}'. {suggest(source, self.sources)}"
            )
        return self.sources[source]

    def bind(self, source: str | None, description: Description | None = None) -> Binding:
        """A known source's weights and statistics, for its own data or for data described anew."""
        known = self.known(source).description
        rows, shape = self._rows[known.name], (-1, *[1] * known.grid.ndim)
        context = Context(description or known, rows, self.change[rows])
        return Binding(context, self.mean[rows].view(shape), self.scale[rows].view(shape))

    def states(
        self,
        history: Tensor,
        steps: int,
        context: Context,
        recompute: bool = False,
        pushforward: int = 0,
    ) -> Iterator[Any]:
        """The model's state after each step, from a normalised history on the grid it reads.

        With `recompute`, the backward pass repeats each step instead of keeping its activations.
        `pushforward` steps come first, which record no gradients and are not yielded.
        """
        step: Any = self.model.step
        if recompute:
            # The check compares parameters' shapes, which ZeRO-3 changes between the two passes.
            step = partial(checkpoint, step, use_reentrant=False, determinism_check="none")
        state = self.model.encode(history, context)
        if pushforward:
            with torch.no_grad():
                for _ in range(pushforward):
                    state = self.model.step(state)
            # Autocast would reuse the weights that it has just converted without gradients.
            torch.clear_autocast_cache()
        for _ in range(steps):
            state = step(state)
            yield state

    @torch.no_grad()
    def frames(
        self,
        history: Float[Tensor, "batch time field *grid"],
        steps: int,
        binding: Binding,
        factor: int | None = None,
    ) -> Iterator[Float[Tensor, "batch field *target"]]:
        """Predictions one by one, in physical units, on the stored grid coarsened by `factor`."""
        reads, writes, decodes = self.model.resolutions
        source, factor = binding.context.description, factor or self.finest_factor
        start = binding.normalise(resample(history.to(self.device), source, 1, reads))
        decoding = decodes is not None and factor < writes
        output, own = (self.model.decode, decodes) if decoding else (self.model.read, writes)
        for state in self.states(start, steps, binding.context):
            yield resample(binding.restore(output(state)), source, own or writes, factor)

    def rollout(self, history: Any, steps: int, source: str | None = None) -> Any:
        """The `steps` frames that follow `history`, both [time, field, x(, y)] in physical units.

        A longer history than the model reads is cut to its newest frames. A tensor gives a
        tensor, and anything else a NumPy array.
        """
        if steps < 1:
            raise UsageError(f"steps is {steps}. Ask for at least 1.")
        given = history if isinstance(history, Tensor) else torch.tensor(np.array(history))
        known = self.known(source).description
        description = describe_input(given, known, self.history, self.model.any_resolution)
        start = given[None, -self.history :].float()
        frames = torch.cat(list(self.frames(start, steps, self.bind(source, description))))
        return frames.to(history.device) if isinstance(history, Tensor) else frames.cpu().numpy()
