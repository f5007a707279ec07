"""From what the user typed to a sweep that can run, before anything is started."""

import math
from dataclasses import dataclass
from typing import Any

from pdeloom.base.errors import UsageError, suggest
from pdeloom.launch.request import Request, check_splits, request_for
from pdeloom.sweep.search import Search
from pdeloom.sweep.settings import SweepSettings
from pdeloom.sweep.space import Space
from pdeloom.training.config import TrainConfig
from pdeloom.training.plan import Typed
from pdeloom.training.reading import read_settings


@dataclass(frozen=True)
class SweepRequest:
    settings: SweepSettings
    # The training config as every trial starts from it, and the same fitted to the data.
    document: dict[str, Any]
    base: Request
    search: Search


def make_sweep_request(reference: str, typed: Typed) -> SweepRequest:
    document = read_settings(reference, typed)
    known = [*SweepSettings.model_fields, *TrainConfig.model_fields]
    for key in document.keys() - set(known):
        raise UsageError(f"{reference}: unknown key '{key}'. {suggest(str(key), known)}")
    own = {key: document.pop(key) for key in SweepSettings.model_fields if key in document}
    settings = SweepSettings.parse(own, reference)
    base = request_for(TrainConfig.parse(document, reference), typed)
    check_splits(base, ["validation"])

    config = base.config
    # Left to itself, each trial would take the whole cluster.
    sizes = {key: 1 for key in ("workers", "cpus_per_worker") if getattr(config, key) == "auto"}
    document |= sizes | {"horizon": config.horizon, "register_model": False}
    # ASHA compares over the whole horizon, so the stages that it judges have none of their own.
    for given, stage in zip(document.get("stages", ()), config.stages, strict=False):
        if stage.rollout >= (settings.first_cut or math.inf):
            given.pop("horizon", None)
    space = Space(settings, document, base)
    document = document | {"validation_factor": config.validation_factor or space.common_factor}
    search = Search(settings, space, config.seed)
    search.propose([])  # refuses a cost limit that nothing meets
    base = request_for(TrainConfig.parse(document, reference), typed)
    return SweepRequest(settings.replace(space=space.values), document, base, search)
