"""The built-in architectures, by the name that `model.type` gives."""

from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from pdeloom.base.settings import by_type
from pdeloom.data import version_1
from pdeloom.models.baselines.dilresnet import DilresnetSettings
from pdeloom.models.baselines.dino import DinoSettings
from pdeloom.models.baselines.dpot import DpotSettings
from pdeloom.models.baselines.factformer import FactformerSettings
from pdeloom.models.baselines.fno import FnoSettings
from pdeloom.models.baselines.latroll import LatrollSettings
from pdeloom.models.baselines.sinenet import SinenetSettings
from pdeloom.models.baselines.transolver import TransolverSettings
from pdeloom.models.hre.model import HreSettings
from pdeloom.models.in_context.model import InContextSettings
from pdeloom.models.interface import Architecture
from pdeloom.models.lattice.model import LatticeSettings
from pdeloom.models.lno.settings import LnoSettings
from pdeloom.models.munet.model import MunetSettings
from pdeloom.models.own import OWN_TYPE, OwnArchitecture

ARCHITECTURES: dict[str, type[Architecture]] = {
    "hre": HreSettings,
    "lattice": LatticeSettings,
    "in_context": InContextSettings,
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
    if isinstance(given, dict):
        _check_form(given := version_1.architecture(given))
    return by_type(given, ARCHITECTURES, "lno", "model")


def _check_form(given: dict[str, Any]) -> None:
    if "lattice" in given:
        wanted = "lattice" if given["lattice"] else "lno"
        raise ValueError(
            "`lattice` is a type of model, and no setting. Leave it out, and write "
            f"`type: {wanted}` (on the command line, model.type={wanted})."
        )
    if given.get("type") == "lattice":
        for key in given.keys() & LnoSettings.model_fields.keys() - {*LatticeSettings.model_fields}:
            raise ValueError(
                f"'{key}' is a setting of LNO, not of the lattice. Set model.type=lno."
            )


AnyArchitecture = Annotated[SerializeAsAny[Architecture], BeforeValidator(_select)]
