"""The built-in architectures, by the name that `model.type` gives."""

from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from pdeloom.base.settings import by_type
from pdeloom.models.baselines.dilresnet import DilresnetSettings
from pdeloom.models.baselines.dino import DinoSettings
from pdeloom.models.baselines.dpot import DpotSettings
from pdeloom.models.baselines.factformer import FactformerSettings
from pdeloom.models.baselines.fno import FnoSettings
from pdeloom.models.baselines.latroll import LatrollSettings
from pdeloom.models.baselines.sinenet import SinenetSettings
from pdeloom.models.baselines.transolver import TransolverSettings
from pdeloom.models.hre.model import HreSettings
from pdeloom.models.interface import Architecture
from pdeloom.models.lno.settings import LnoSettings
from pdeloom.models.munet.model import MunetSettings
from pdeloom.models.own import OWN_TYPE, OwnArchitecture

ARCHITECTURES: dict[str, type[Architecture]] = {
    "hre": HreSettings,
    "lno": LnoSettings,
    "munet": MunetSettings,
    "dilresnet": DilresnetSettings,
    "dino": DinoSettings,
    "dpot": DpotSettings,
    "factformer": FactformerSettings,
    "fno": FnoSettings,
    "latroll": LatrollSettings,
    "sinenet": SinenetSettings,
    "transolver": TransolverSettings,
}


def _select(given: Any) -> Any:
    name = str(given.get("type", "")) if isinstance(given, dict) else ""
    if OWN_TYPE.fullmatch(name):
        return OwnArchitecture.model_validate(given)
    if set(name) & set(":./"):
        raise ValueError(f"'{name}' names no class. Write your own as my_package.module:Class.")
    return by_type(given, ARCHITECTURES, "lno", "model")


AnyArchitecture = Annotated[SerializeAsAny[Architecture], BeforeValidator(_select)]
