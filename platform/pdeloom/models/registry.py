"""The built-in architectures, by the name that `model.type` gives."""

from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from pdeloom.base.errors import suggest
from pdeloom.models.hre.model import HreSettings
from pdeloom.models.interface import Architecture
from pdeloom.models.lno.model import LnoSettings
from pdeloom.models.munet.model import MunetSettings

ARCHITECTURES: dict[str, type[Architecture]] = {
    "hre": HreSettings,
    "lno": LnoSettings,
    "munet": MunetSettings,
}


def _select(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    name = str(given.get("type", "lno"))
    if name not in ARCHITECTURES:
        raise ValueError(f"there is no model type '{name}'. {suggest(name, ARCHITECTURES)}")
    return ARCHITECTURES[name].model_validate({**given, "type": name})


AnyArchitecture = Annotated[SerializeAsAny[Architecture], BeforeValidator(_select)]
