"""What a sweep adds to a training config."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from pdeloom.base.errors import suggest
from pdeloom.base.settings import Settings
from pdeloom.base.source_code import REFERENCE
from pdeloom.base.storage import redact
from pdeloom.training.config import OPERATIONAL, Count, TrainConfig

Params = dict[str, Any]

HRE_KEYS = ("model.latents", "model.factor", "model.encoder_factor")
# Trials are comparable only while they share these.
_COMMON = {"name", "data", "horizon", "scored_from", "validation_factor", "validation_trajectories"}


class Range(Settings):
    """Whole numbers if both ends are whole."""

    low: int | float
    """The least value."""
    high: int | float
    """The greatest value."""
    log: bool = False
    """Whether to draw evenly in the logarithm."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low ({self.low}) must be below high ({self.high}).")
        if self.log and self.low <= 0:
            raise ValueError(f"a log range must start above 0, not at {self.low}.")
        return self


def _dotted(given: Any, prefix: str = "") -> Any:
    """`model: {latents: ...}`, which an override makes, is the same as `model.latents: ...`."""
    if not isinstance(given, dict):
        return given
    flat: dict[str, Any] = {}
    for part, values in given.items():
        key = f"{prefix}{part}"
        if isinstance(values, dict) and not values.keys() & {"low", "high"}:
            flat |= _dotted(values, f"{key}.")
        else:
            flat[key] = values
    return flat if prefix else {k: _checked(k, v) for k, v in flat.items() if v is not None}


def _checked(key: str, values: Any) -> Any:
    top = key.partition(".")[0]
    if top not in TrainConfig.model_fields:
        raise ValueError(f"'{key}' is no setting. {suggest(top, TrainConfig.model_fields)}")
    if top in _COMMON | OPERATIONAL | {"register_model"}:
        raise ValueError(f"all trials share '{key}'. Set it outside the space.")
    if isinstance(values, dict):
        return Range.parse(values, key)
    if isinstance(values, Range) or (values == "auto" and key in HRE_KEYS):
        return values
    if not isinstance(values, list | tuple) or not values:
        raise ValueError(
            f"'{key}' is {values!r}. Give a list of choices, or a range as {{low: 1, high: 4}}."
        )
    if redact(text := json.dumps(values, default=str)) != text:
        raise ValueError(
            f"a choice for '{key}' holds a password or a query string, and the study would store "
            "it. Give credentials in environment variables."
        )
    return [value for index, value in enumerate(values) if value not in values[:index]]


def _named(given: Any) -> Any:
    """`median` is short for `{type: median}`, and null for `{type: nop}`."""
    return {"type": given or "nop"} if given is None or isinstance(given, str) else given


# The `type` of one of Optuna's samplers or pruners, beside the arguments of its class.
Algorithm = Annotated[dict[str, Any], BeforeValidator(_named)]

# These may change from one command to the next without making it another sweep.
EXTENSIBLE = {"trials", "seeds", "concurrent"}


class SweepSettings(Settings):
    space: Annotated[
        dict[str, list[Any] | Range | Literal["auto"]],
        BeforeValidator(_dotted),
        Field(min_length=1),
    ] = dict.fromkeys(HRE_KEYS, "auto")
    """The config keys to vary, each with a list of choices, a range or `auto`."""
    trials: PositiveInt = 12
    """How many combinations to try. Fewer run if the space has fewer valid ones."""
    seeds: PositiveInt = 1
    """On how many seeds the best two trials are trained."""
    sampler: Algorithm = {"type": "tpe"}  # noqa: RUF012
    """Optuna's sampler, which proposes the trials."""
    pruner: Algorithm = {"type": "asha"}  # noqa: RUF012
    """Optuna's pruner, which stops poor trials early. With null, none is stopped."""
    minimise: Literal["error", "error_and_cost"] = "error"
    """With cost as a second objective, the sampler and the pruner seek the whole Pareto front."""
    max_mflop: PositiveFloat | None = None
    """Combinations that cost more per step are never started."""
    first_cut: PositiveInt | Literal["auto"] | None = "auto"
    """Prune only from the end of the first stage with at least this rollout; never if null."""
    reduction: Annotated[int, Field(ge=2)] = 2
    """One in this many trials goes on from each rung of successive halving."""
    concurrent: Count = "auto"
    """How many trials run at once. By default, as many as the cluster holds."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.seeds > 1 and "seed" in self.space:
            raise ValueError("seeds repeats trials on other seeds. Take 'seed' out of the space.")
        return self


def named_code(setting: Any) -> list[str]:
    """Each module:name in a config or a space."""
    if isinstance(setting, dict):
        # builtin:base is a model's name.
        return named_code([value for key, value in setting.items() if key != "init_from"])
    if isinstance(setting, list | tuple):
        return [name for value in setting for name in named_code(value)]
    return [setting] if isinstance(setting, str) and REFERENCE.fullmatch(setting) else []
