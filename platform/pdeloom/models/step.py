"""The one autoregressive step: a window of frames, noise, a residual update and constraints."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from pdeloom.base.errors import UsageError
from pdeloom.fields.constraints import Constraint, CurlConstraint
from pdeloom.fields.projection import Projection
from pdeloom.models.interface import Context, Model
from pdeloom.models.noise import Noise, noisy_latents


@dataclass(frozen=True)
class State:
    """What an autoregressive model carries from one step to the next."""

    frames: Float[Tensor, "batch time field *grid"]
    context: Context
    # What each new frame is projected with, so that it keeps the constraints.
    projection: Projection | None
    # The network's own: what it computes once for a rollout, or keeps between its steps.
    cache: Any = None
    latents: Float[Tensor, "batch *grid latent"] | None = None
    # If the network predicts fluxes or a potential in place of the change itself.
    constraint: Constraint | None = None


class Output(NamedTuple):
    """What a network makes of a state. A part that is None stays as it is."""

    # The next frame, or with `predicts_change` its change in units of `context.change`.
    values: Float[Tensor, "batch channel *grid"]
    latents: Float[Tensor, "batch *grid latent"] | None = None
    cache: Any = None


class AutoregressiveModel(Model):
    """A model whose state is its newest frames. An architecture supplies `network_output`."""

    corrects = True
    predicts_change = True

    @abstractmethod
    def network_output(self, state: State) -> Output:
        """The network's part of the step from `state`."""

    def rollout_cache(self, history: Tensor, context: Context) -> Any:
        """What depends on the first `history` and `context` alone, and serves every step."""
        return None

    def frames_with_noise(self, state: State, noise: Noise) -> Tensor:
        """The frames of `state` plus `noise`, which imitates the errors of a long rollout."""
        frames, context = state.frames, state.context
        if not isinstance(state.constraint, CurlConstraint):
            return context.with_noise(frames, noise)
        # No step could take a divergence out again. A curl of white noise has variance 2.
        potential = noise.usual((frames.shape[1], 1, *frames.shape[3:])) / 2**0.5
        return state.constraint.update(frames, potential * context.change.mean())

    def encode(self, history: Float[Tensor, "batch time field *grid"], context: Context) -> State:
        return State(history, context, context.projection, self.rollout_cache(history, context))

    def encode_with_noise(self, history: Tensor, context: Context, noise: Noise) -> State:
        state = self.encode(history, context)
        state = replace(state, frames=self.frames_with_noise(state, noise))
        if state.latents is None:
            return state
        return replace(state, latents=noisy_latents(state.latents, context.change, noise))

    def step(self, state: State, context: Context | None = None) -> State:
        state = replace(state, context=context) if context else state
        frame, latents, cache = self.network_output(state)
        frame = _residual(frame, state) if self.predicts_change else frame
        frame = frame if state.projection is None else state.projection(frame)
        return replace(
            state,
            frames=torch.cat([state.frames[:, 1:], frame[:, None]], 1),
            latents=state.latents if latents is None else latents,
            cache=state.cache if cache is None else cache,
        )

    def read(self, state: State) -> Float[Tensor, "batch field *grid"]:
        return state.frames[:, -1]

    def latents(self, state: State) -> Tensor | None:
        return state.latents


class WindowModel(AutoregressiveModel):
    """A model that needs only `predict`, from a window of frames to the next frame."""

    predicts_change = False

    @abstractmethod
    def predict(
        self, frames: Float[Tensor, "batch time field *grid"], context: Context
    ) -> Float[Tensor, "batch field *grid"]:
        """The frame that follows.

        Args:
            frames: The newest frames, normalised, with the oldest first.
            context: The source of the frames, and its inputs.
        """

    def network_output(self, state: State) -> Output:
        frame, newest = self.predict(state.frames, state.context), state.frames[:, -1]
        if frame.shape != newest.shape:
            raise UsageError(
                f"{type(self).__name__}.predict returned the shape {list(frame.shape)}, but a "
                f"frame is [batch, field, x(, y)] = {list(newest.shape)}."
            )
        return Output(frame)


def _residual(values: Tensor, state: State) -> Tensor:
    newest, typical, constraint = state.frames[:, -1], state.context.change, state.constraint
    if constraint is not None:
        # Indexing by a list would copy that to the device, and wait for it.
        typical = torch.stack([typical[field] for field in constraint.update_fields])
    change = values * typical.view(-1, *[1] * (values.ndim - 2))
    return newest + change if constraint is None else constraint.update(newest, change)
