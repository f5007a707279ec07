"""Optuna's samplers and pruners, built from their names in a config."""

import inspect
import re
import warnings
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

import optuna
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler

from pdeloom.base.errors import UsageError, suggest
from pdeloom.sweep.settings import SweepSettings
from pdeloom.training.config import TrainConfig

_ALIASES = {"asha": "successivehalving", "none": "nop"}
# Every trial validates at least this often, and may be pruned from the second of those on.
_VALIDATIONS = 12


def validation_interval(config: TrainConfig) -> int:
    return max(config.steps // _VALIDATIONS, 1)


def first_pruning_step(config: TrainConfig, settings: SweepSettings) -> int:
    stage_ends = (
        steps.stop
        for stage, steps in zip(config.stages, config.stage_steps(), strict=True)
        if isinstance(settings.first_cut, int) and stage.rollout >= settings.first_cut
        if steps and steps.stop < config.steps
    )
    return next(stage_ends, 2 * validation_interval(config))


def make_pruner(config: TrainConfig, settings: SweepSettings) -> BasePruner:
    """A pruner's steps are training steps."""
    first = first_pruning_step(config, settings)
    defaults = {
        "min_resource": first,
        "n_warmup_steps": first,
        "max_resource": max(config.steps, first),
        "reduction_factor": settings.reduction,
    }
    chosen = settings.pruner if settings.first_cut else {"type": "nop"}
    return _build("pruner", {"type": "asha"} | chosen, defaults)


def make_sampler(
    settings: SweepSettings, seed: int, choices: Mapping[str, Any] | None
) -> BaseSampler:
    """`choices` is the space for a grid sampler, or None if it holds a range."""
    defaults: dict[str, Any] = {"seed": seed, "n_startup_trials": max(4, settings.trials // 4)}
    defaults |= {"search_space": choices} if choices else {}
    return _build("sampler", {"type": "tpe"} | settings.sampler, defaults)


def described(algorithm: BaseSampler | BasePruner) -> dict[str, Any]:
    """What tells one sweep from another, for an object that was built in Python."""
    held = {k.lstrip("_"): v for k, v in vars(algorithm).items() if isinstance(v, int | float)}
    arguments = inspect.signature(type(algorithm)).parameters
    return {"type": type(algorithm).__name__} | {k: v for k, v in held.items() if k in arguments}


def _build(kind: str, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> Any:
    arguments = dict(given)
    chosen = _class_named(kind, str(arguments.pop("type", "")))
    accepted = inspect.signature(chosen).parameters
    for key, value in arguments.items():
        if key not in accepted:
            raise UsageError(f"{kind}: {chosen.__name__} has no '{key}'. {suggest(key, accepted)}")
        # Such as PatientPruner's `wrapped_pruner`.
        if key.endswith(f"_{kind}") and value is not None:
            inner = value if isinstance(value, dict) else {"type": value}
            arguments[key] = _build(kind, inner, defaults)
    try:
        with warnings.catch_warnings(action="ignore"):
            return chosen(**{k: v for k, v in defaults.items() if k in accepted} | arguments)
    except (TypeError, ValueError) as error:
        hint = " It needs a list of choices for every key." * ("search_space" in accepted)
        raise UsageError(f"{kind}: {error}.{hint}") from None


def _class_named(kind: str, name: str) -> type:
    """`successive_halving`, `SuccessiveHalving` and `SuccessiveHalvingPruner` are the same."""
    module = optuna.samplers if kind == "sampler" else optuna.pruners
    classes = {
        exported.lower().removesuffix(kind): getattr(module, exported)
        for exported in module.__all__
        if exported.lower().endswith(kind) and not exported.startswith("Base")
    }
    plain = re.sub("[-_]", "", name).lower().removesuffix(kind)
    if (found := classes.get(_ALIASES.get(plain, plain))) is None:
        raise UsageError(f"{kind}: Optuna has no {kind} '{name}'. {suggest(plain, classes)}")
    if found is optuna.samplers.CmaEsSampler and not find_spec("cmaes"):
        raise UsageError("sampler: Optuna's CMA-ES needs another package: pip install cmaes")
    return found
