"""A search space in Optuna's terms."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from pdeloom.sweep.settings import Params, Range


@dataclass(frozen=True)
class Distributions:
    """Optuna's choices are scalars, so lists and mappings become JSON."""

    space: Mapping[str, Any]

    def all(self) -> dict[str, BaseDistribution]:
        return {key: self._distribution(key) for key in self.space}

    def choices(self, key: str) -> list[Any]:
        values = self.space[key]
        nested = any(isinstance(value, list | dict) for value in values)
        return [json.dumps(value) for value in values] if nested else list(values)

    def encode(self, params: Params) -> Params:
        return {
            key: value if self._is_range(key) else self.choices(key)[self.space[key].index(value)]
            for key, value in params.items()
        }

    def decode(self, drawn: Params) -> Params:
        return {
            key: drawn[key] if self._is_range(key) else values[self.choices(key).index(drawn[key])]
            for key, values in self.space.items()
        }

    def _is_range(self, key: str) -> bool:
        return isinstance(self.space[key], Range)

    def _distribution(self, key: str) -> BaseDistribution:
        if not isinstance(values := self.space[key], Range):
            return CategoricalDistribution(self.choices(key))
        if isinstance(values.low, int) and isinstance(values.high, int):
            return IntDistribution(values.low, values.high, values.log)
        return FloatDistribution(values.low, values.high, values.log)
