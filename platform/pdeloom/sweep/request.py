"""From what the user typed to a sweep that can run, before anything is started."""

from dataclasses import dataclass
from typing import Any

from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler

from pdeloom.base.errors import UsageError, suggest
from pdeloom.launch.request import Request, check_splits, request_for
from pdeloom.sweep.algorithms import described, make_pruner, validation_interval
from pdeloom.sweep.search import Search
from pdeloom.sweep.settings import SweepSettings
from pdeloom.sweep.space import Space
from pdeloom.training.config import TrainConfig
from pdeloom.training.config_files import read_settings
from pdeloom.training.plan import UserOverrides


@dataclass(frozen=True)
class SweepRequest:
    settings: SweepSettings
    # The training config as every trial starts from it, and the same fitted to the data.
    document: dict[str, Any]
    base: Request
    search: Search
    pruner: BasePruner


def make_sweep_request(
    reference: str,
    typed: UserOverrides,
    sampler: BaseSampler | None = None,
    pruner: BasePruner | None = None,
) -> SweepRequest:
    """A `sampler` or `pruner` that was built in Python takes the place of the config's."""
    built = {"sampler": sampler, "pruner": pruner}
    document = read_settings(reference, typed)
    document |= {key: described(algorithm) for key, algorithm in built.items() if algorithm}
    return sweep_request_for(document, reference, typed, sampler, pruner)


def sweep_request_for(
    document: dict[str, Any],
    origin: str,
    typed: UserOverrides,
    sampler: BaseSampler | None = None,
    pruner: BasePruner | None = None,
    is_stored: bool = False,
) -> SweepRequest:
    """A stored sweep's further trials validate, and so choose checkpoints, as its first did."""
    known = [*SweepSettings.model_fields, *TrainConfig.model_fields]
    for key in document.keys() - set(known):
        raise UsageError(f"{origin}: unknown key '{key}'. {suggest(str(key), known)}")
    own = {key: value for key, value in document.items() if key in SweepSettings.model_fields}
    document = {key: value for key, value in document.items() if key not in own}
    settings = SweepSettings.parse(own, origin)
    base = request_for(TrainConfig.parse(document, origin), typed)
    check_splits(base, ["validation"])

    config = base.config
    pruner = pruner or make_pruner(config, settings)
    # Left to itself, each trial would take the whole cluster.
    document |= {key: 1 for key in ("workers", "cpus_per_worker") if getattr(config, key) == "auto"}
    if document["workers"] == 1:
        # One worker has nothing to shard, and so is spared the start of Ray Train and DeepSpeed.
        document.setdefault("zero_stage", 0)
    document |= {"horizon": config.horizon, "register_model": False}
    if not is_stored:
        document["validate_every"] = min(config.validate_every, validation_interval(config))
    space = Space(settings, document, base)
    document = document | {"validation_factor": config.validation_factor or space.common_factor}
    document["scored_from"] = space.scored_from
    # The config's own history may be longer than any that the space holds.
    if config.history > space.scored_from:
        document["history"] = space.scored_from
    settings = settings.model_copy(update={"space": space.values})
    search = Search(settings, space, config.seed, sampler)
    search.check_cost_limit()
    base = request_for(TrainConfig.parse(document, origin), typed)
    return SweepRequest(settings, document, base, search, pruner)
