"""The combinations that a sweep may try, checked against the data before anything starts."""

import json
import math
from collections.abc import Iterator
from copy import deepcopy
from itertools import islice, product
from typing import Any, NamedTuple

import torch

from pdeloom.base.errors import UsageError
from pdeloom.evaluation.cost import mflop_per_step
from pdeloom.launch.request import Request, request_for
from pdeloom.models.factors import possible_factors
from pdeloom.models.wrappers.hybrid import HybridSettings
from pdeloom.models.wrappers.latent import HreSettings
from pdeloom.sweep.settings import Params, Range, SweepSettings
from pdeloom.training.config import TrainConfig
from pdeloom.training.config_files import assign
from pdeloom.training.dummy_data import dummy_emulator
from pdeloom.training.plan import UserOverrides

# How many combinations are tried in looking for one that a given value fits into.
_ATTEMPTS = 200
# Scores on a grid this much coarser than the coarsest trial's would say too little about any.
_MOST_COARSENING = 4


class Candidate(NamedTuple):
    # The grid that it steps, as a coarsening of the stored one.
    factor: int
    mflop_per_step: float
    scored_from: int


def trial_request(document: dict[str, Any], params: Params) -> Request:
    document = deepcopy(document)
    for key, value in params.items():
        assign(document, key, deepcopy(value))
    return request_for(TrainConfig.parse(document, format_params(params)), UserOverrides())


def format_params(params: Params) -> str:
    return " ".join(f"{key}={format_value(value)}" for key, value in params.items())


def format_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value)


class Space:
    def __init__(self, settings: SweepSettings, document: dict[str, Any], base: Request) -> None:
        """`base` is the training config `document`, fitted to its data with nothing varied."""
        self._document, self._checked = document, dict[str, Candidate | UsageError]()
        offered = (outline.description for entry in base.data for outline in entry.outlines)
        self.sources = [source for source in offered if base.config.weight(source.name)]
        if base.parent and (key := next((k for k in settings.space if k.startswith("model")), "")):
            raise UsageError(f"space: fine-tuning keeps the architecture. Leave out '{key}'.")
        self.values: dict[str, list[Any] | Range] = {
            key: self._around(key, base.config) if values == "auto" else values
            for key, values in settings.space.items()
        }
        factors, self.scored_from = set(), 0
        for key in self.values:
            fits = [(value, self._best_fit(key, value)) for value in self._examples(key)]
            good = [(value, fit) for value, fit in fits if isinstance(fit, Candidate)]
            if settings.space[key] == "auto" and good:
                self.values[key] = [value for value, _ in good]
            elif len(good) < len(fits):
                value, error = next(pair for pair in fits if isinstance(pair[1], UsageError))
                raise UsageError(
                    f"space: no combination with {format_params({key: value})} works. {error}"
                )
            factors |= {fit.factor for _, fit in good}
            # After the longest history, so that all trials predict the same frames.
            self.scored_from = max([self.scored_from, *(fit.scored_from for _, fit in good)])
        # Every trial reaches this grid by averaging alone, so none is judged on interpolation.
        self.common_factor = math.lcm(*factors)
        if self.common_factor > _MOST_COARSENING * max(factors):
            self.common_factor = max(factors)

    def check(self, params: Params) -> Candidate | UsageError:
        """What a combination costs, or why it cannot be trained."""
        key = json.dumps(params, sort_keys=True)
        if key not in self._checked:
            try:
                config = trial_request(self._document, params).config
                with torch.random.fork_rng(devices=[]):
                    emulator = dummy_emulator(config, self.sources)
                    cost = mflop_per_step(emulator)
                self._checked[key] = Candidate(
                    emulator.model.resolutions.writes, cost, config.scored_from
                )
            except UsageError as error:
                self._checked[key] = error
        return self._checked[key]

    def costliest(self, params: Params, limit: float) -> Params:
        """`params` with each key in turn at its costliest choice within the limit."""

        def cost(option: Params) -> float:
            found = self.check(option)
            mflop = found.mflop_per_step if isinstance(found, Candidate) else 0
            return mflop if mflop <= limit else 0

        # Twice, since one key's value may rule out another's until it has changed.
        for key, values in 2 * list(self.values.items()):
            choices = values if isinstance(values, list) else []
            params = max([params, *(params | {key: value} for value in choices)], key=cost)
        return params

    def _around(self, key: str, config: TrainConfig) -> list[int]:
        """Three values at and beside the config's own."""
        model, factors = config.model, possible_factors(self.sources)
        if key == "model.factor" and isinstance(model, HybridSettings):
            return factors[:3]
        if not isinstance(model, HreSettings):
            raise UsageError(
                f"space: '{key}: auto' is for HRE, and this model is '{model.type}'. Say what "
                "to vary, as in: 'space={optimizer.lr: [1e-3, 3e-3]}'"
            )
        if key == "model.latents":
            return [4, 8, 16]
        if key == "model.encoder_factor":
            return [r for r in factors if r >= int(model.encoder_factor)][:3]
        own = int(model.factor)
        return [*[r for r in factors if r < own][-1:], own, *[r for r in factors if r > own][:1]]

    def _examples(self, key: str) -> list[Any]:
        values = self.values[key]
        return [values.low, values.high] if isinstance(values, Range) else values

    def _best_fit(self, key: str, value: Any) -> Candidate | UsageError:
        """The first valid combination that has this value, or else the first one's error."""
        options = ([value] if other == key else self._examples(other) for other in self.values)
        results: Iterator[Candidate | UsageError] = (
            self.check(dict(zip(self.values, values, strict=True)))
            for values in islice(product(*options), _ATTEMPTS)
        )
        first = next(results)
        if isinstance(first, Candidate):
            return first
        return next((result for result in results if isinstance(result, Candidate)), first)
