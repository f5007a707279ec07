"""A user's own model, named as `my_package.module:Class`. See docs/your-model.md."""

import inspect
import os
from collections.abc import Iterable, Sequence
from typing import Any, Self

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from pdeloom.base.errors import UsageError, suggest
from pdeloom.base.source_code import users_module
from pdeloom.fields.description import Description, Domain
from pdeloom.models.interface import Architecture, Model
from pdeloom.models.layers.inputs import InputEmbedding

ALLOW_VARIABLE = "PDELOOM_ALLOW_IMPORT"


class CustomArchitecture(Architecture):
    """Its other keys are the class's keyword arguments. Reading them imports nothing."""

    model_config = ConfigDict(extra="allow")

    @property
    def module(self) -> str:
        return self.type.partition(":")[0]

    @property
    def imports(self) -> tuple[str, ...]:
        return (self.module,)

    @property
    def domains(self) -> tuple[Domain, ...]:
        return self._class().domains

    def fitted(self, sources: Sequence[Description]) -> Self:
        """With plain defaults written out, so that a saved model outlives a change of them."""
        defaults = {
            name: parameter.default
            for name, parameter in _keywords(self._class()).items()
            if isinstance(parameter.default, int | float | str) and name != "type"
        }
        return self.model_validate(defaults | dict(self))

    def build(self, sources: Sequence[Description], history: int) -> Model:
        kind: Any = self._class()
        model = kind(sources, history, **self._arguments(kind))
        for name, parameter in model.named_parameters():
            if "." not in name:
                raise UsageError(
                    f"{self.type} holds the parameter '{name}' itself, where ZeRO-3 cannot gather "
                    "it and a stage cannot freeze it. Move it into a child module that uses it."
                )
            if parameter.is_complex():
                raise UsageError(
                    f"{self.type} has the complex parameter '{name}', which DeepSpeed cannot "
                    "shard. Store it as real pairs, and read it with torch.view_as_complex."
                )
        self._check_inputs(model, sources)
        return model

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

    def _class(self) -> type[Model]:
        module = users_module(self.type)
        found = {
            name: value
            for name, value in vars(module).items()
            if isinstance(value, type)
            and issubclass(value, Model)
            and not inspect.isabstract(value)
        }
        if (name := self.type.partition(":")[2]) not in found:
            raise UsageError(
                f"{self.module} has no class '{name}' that derives from pdeloom.WindowModel and "
                "defines predict, or from pdeloom.Model and defines encode, step and read. "
                + (suggest(name, found) if found else "")
            )
        return found[name]

    def _arguments(self, kind: type[Model]) -> dict[str, Any]:
        given, keywords = dict(self.model_extra or {}), _keywords(kind)
        for name, parameter in keywords.items():
            if name not in given and parameter.default is parameter.empty:
                raise UsageError(f"{self.type} has no default for '{name}'. Set model.{name}.")
        takes_any = inspect.getfullargspec(kind.__init__).varkw is not None
        for name, value in given.items():
            if name in keywords:
                given[name] = _checked(name, value, keywords[name].annotation)
            elif not takes_any:
                hint = suggest(name, keywords) if keywords else "It takes no settings."
                raise UsageError(f"model: unknown key '{name}' for {self.type}. {hint}")
        return given


def check_allowed(architecture: Architecture, allowed: Iterable[str], what: str) -> None:
    """Refuse a stored architecture that names code, unless the user has named that code too."""
    names = [*allowed, *os.environ.get(ALLOW_VARIABLE, "").split(",")]
    packages = tuple(f"{name.partition(':')[0].strip()}." for name in names)
    for module in (m for m in architecture.imports if not f"{m}.".startswith(packages)):
        raise UsageError(
            f"{what} is a {architecture.type}, and using it would import and run '{module}'. If "
            f"you trust that code, pass --allow-import {module} (in Python, "
            f'allow_import="{module}"), or set {ALLOW_VARIABLE}={module}.'
        )


def _keywords(kind: type[Model]) -> dict[str, inspect.Parameter]:
    """What the constructor takes after the sources and the history."""
    parameters = list(inspect.signature(kind).parameters.values())[2:]
    return {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def _checked(name: str, value: Any, annotation: Any) -> Any:
    try:
        return TypeAdapter(annotation).validate_python(value)
    except ValidationError as error:
        raise UsageError(f"model.{name}: {error.errors()[0]['msg']}, not {value!r:.60}.") from None
    except PydanticUserError:  # it has no annotation, or one that only the class understands
        return value
