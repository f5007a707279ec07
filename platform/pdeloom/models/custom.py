"""A custom model, named as `my_package.module:Class`. See docs/your-model.md."""

import inspect
from collections.abc import Iterable, Sequence
from typing import Any, Self

from pydantic import ConfigDict
from torch import nn

from pdeloom.base.errors import UsageError
from pdeloom.base.keywords import checked_keywords, keywords_of, references_in
from pdeloom.base.source_code import blamed_on, check_imports, users_object
from pdeloom.fields.description import Description, Domain
from pdeloom.models.interface import Architecture, Model
from pdeloom.models.layers.inputs import InputEmbedding
from pdeloom.models.plain_module import PlainModule, make_trainable

_CHANNELS = ("in_channels", "out_channels")


class CustomArchitecture(Architecture):
    """Its other keys are the class's keyword arguments. Reading them imports nothing."""

    model_config = ConfigDict(extra="allow")

    @property
    def imports(self) -> tuple[str, ...]:
        return (self.type, *references_in(self.model_extra))

    @property
    def domains(self) -> tuple[Domain, ...]:
        kind = self._class()
        return kind.domains if issubclass(kind, Model) else ("1D", "2D", "3D", "mesh")

    def resolved(self, sources: Sequence[Description]) -> Self:
        """With plain defaults written out, so that a saved model outlives a change of them."""
        kind = self._class()
        defaults = {
            name: parameter.default
            for name, parameter in keywords_of(kind).items()
            if isinstance(parameter.default, int | float | str)
            and name not in ("type", *_supplied(kind))
        }
        return self.model_validate(defaults | dict(self))

    def build(self, sources: Sequence[Description], history: int) -> Model:
        kind: Any = self._class()
        arguments = checked_keywords(self.type, self.model_extra or {}, "model", _supplied(kind))
        if issubclass(kind, Model):
            model = kind(sources, history, **arguments)
            self._check_parts(model)
            self._check_inputs(model, sources)
        else:
            with blamed_on(f"Building {self.type}"):
                network = kind(**PlainModule.channels(sources, history), **arguments)
            model = PlainModule(network, sources)
        if any(map(nn.parameter.is_lazy, model.parameters())):
            raise UsageError(f"{self.type} has lazy layers. Give each layer its input size.")
        make_trainable(model)
        return model

    def _check_parts(self, model: Model) -> None:
        for name, _ in model.named_parameters(recurse=False):
            raise UsageError(
                f"{self.type} holds the parameter '{name}' itself, where ZeRO-3 cannot gather "
                "it and a stage cannot freeze it. Move it into a child module that uses it."
            )

    def _check_inputs(self, model: Model, sources: Sequence[Description]) -> None:
        reads = model.reads_inputs or any(isinstance(m, InputEmbedding) for m in model.modules())
        for source in sources:
            if set(source.input_names) - set(source.grid.geometry) and not reads:
                raise UsageError(
                    f"'{source.name}' has the inputs {', '.join(source.input_names)}, and "
                    f"{self.type} would not read them. Pass its features through a "
                    "pdeloom.InputEmbedding, or import the data again with --ignore."
                )
            timed = [given.name for given in source.inputs if given.in_time]
            if timed and len(inspect.signature(model.step).parameters) < 2:
                raise UsageError(
                    f"'{timed[0]}' of '{source.name}' varies in time, and {self.type} cannot be "
                    "told it. Define step(self, state, context=None)."
                )

    def _class(self) -> type[nn.Module]:
        kind = users_object(self.type)
        if not (isinstance(kind, type) and issubclass(kind, nn.Module)) or inspect.isabstract(kind):
            raise UsageError(
                f"{self.type} is no model. Name a class that derives from torch.nn.Module, from "
                "pdeloom.WindowModel and defines predict, or from pdeloom.Model and defines "
                "encode, step and read."
            )
        return kind


def check_allowed(architecture: Architecture, allowed: Iterable[str], what: str) -> None:
    """Refuse a stored architecture that names code, unless the user has named that code too."""
    check_imports(architecture.imports, allowed, what)


def _supplied(kind: type[nn.Module]) -> Sequence[str]:
    """The arguments that come from the data: the sources and the history, or the channels."""
    return list(keywords_of(kind))[:2] if issubclass(kind, Model) else _CHANNELS
