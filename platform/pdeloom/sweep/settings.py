"""What a sweep adds to a training config."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from pdeloom.base.errors import suggest
from pdeloom.base.settings import Settings
from pdeloom.base.storage import redact
from pdeloom.training.config import OPERATIONAL, Count, TrainConfig

Params = dict[str, Any]

HRE_KEYS = ("model.latents", "model.factor", "model.encoder_factor")
# Trials are comparable only while they share these.
_COMMON = {"name", "data", "horizon", "validation_factor", "validation_trajectories"}


class Range(Settings):
    """Whole numbers if both ends are whole."""

    low: int | float
    high: int | float
    log: bool = False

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
        Field(min_length=1, description="The config keys to vary, and their values."),
    ] = dict.fromkeys(HRE_KEYS, "auto")
    trials: PositiveInt = Field(12, description="Fewer run if the space has fewer combinations.")
    seeds: PositiveInt = Field(1, description="On how many seeds the best two trials are trained.")
    sampler: Algorithm = Field({"type": "tpe"}, description="Optuna's sampler, which proposes.")
    pruner: Algorithm = Field({"type": "asha"}, description="Optuna's pruner, which stops trials.")
    minimise: Literal["error", "error_and_cost"] = Field(
        "error", description="With cost, the sampler and the pruner seek the whole Pareto front."
    )
    max_mflop: PositiveFloat | None = Field(
        None, description="Combinations that cost more per step are never started."
    )
    first_cut: PositiveInt | Literal["auto"] | None = Field(
        "auto",
        description="Prune only from the end of the first stage with at least this rollout.",
    )
    reduction: int = Field(2, ge=2, description="One in this many trials goes on from each rung.")
    concurrent: Count = Field("auto", description="How many trials run at once.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.seeds > 1 and "seed" in self.space:
            raise ValueError("seeds repeats trials on other seeds. Take 'seed' out of the space.")
        return self
