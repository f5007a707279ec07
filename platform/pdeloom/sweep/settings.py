"""What a sweep adds to a training config. docs/sweeps.md explains each setting."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from pdeloom.base.errors import suggest
from pdeloom.base.settings import Settings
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
    return [value for index, value in enumerate(values) if value not in values[:index]]


class SweepSettings(Settings):
    trials: PositiveInt = 12
    space: Annotated[
        dict[str, list[Any] | Range | Literal["auto"]],
        BeforeValidator(_dotted),
        Field(min_length=1),
    ] = dict.fromkeys(HRE_KEYS, "auto")
    minimise: Literal["error", "error_and_cost"] = "error_and_cost"
    max_mflop: PositiveFloat | None = None
    # ASHA judges a trial after each stage whose rollout is at least this long; None never does.
    first_cut: PositiveInt | None = 4
    # One in this many trials goes on from each cut.
    reduction: Annotated[int, Field(ge=2)] = 2
    concurrent: Count = "auto"
