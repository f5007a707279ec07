"""The backbones that can step a coarse grid, by the name that `model.processor.type` gives."""

from typing import Annotated

from pydantic import BeforeValidator, SerializeAsAny

from pdeloom.base.settings import by_type
from pdeloom.models.backbones.dilated_resnet import DilatedResnetSettings
from pdeloom.models.backbones.interface import BackboneSettings
from pdeloom.models.backbones.unet import UnetSettings

PROCESSORS: dict[str, type[BackboneSettings]] = {
    "unet": UnetSettings,
    "dilated_resnet": DilatedResnetSettings,
}

AnyProcessor = Annotated[
    SerializeAsAny[BackboneSettings],
    BeforeValidator(lambda given: by_type(given, PROCESSORS, "unet", "processor")),
]
