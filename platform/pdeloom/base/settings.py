"""Typed, strict settings: an unknown key is an error that suggests the right one."""

import ast
import inspect
from collections.abc import Mapping
from itertools import pairwise
from textwrap import dedent
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from pdeloom.base.errors import UsageError, suggest


class Settings(BaseModel):
    """Base of every config, recipe and stored description. Immutable."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, dict) and cls.model_config.get("extra") == "forbid":
            for key in given:
                if key not in cls.model_fields:
                    raise ValueError(f"unknown key '{key}'. {suggest(str(key), cls.model_fields)}")
        return given

    @classmethod
    def parse(cls, given: Any, origin: str) -> Self:
        """Validate what a user wrote; `origin` names the file or command in the error."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            problems = dict.fromkeys(_describe(problem) for problem in error.errors())
            raise UsageError(f"{origin}: " + "\n".join(problems)) from None

    def replace(self, **changes: Any) -> Self:
        """A copy with some settings changed, validated again."""
        return self.model_validate({**dict(self), **changes})


def by_type(given: Any, kinds: Mapping[str, type[Settings]], default: str, what: str) -> Any:
    """Validate a config section with the settings class that its `type` key names."""
    if not isinstance(given, dict):
        return given
    name = str(given.get("type", default))
    if name not in kinds:
        raise ValueError(f"there is no {what} type '{name}'. {suggest(name, kinds)}")
    return kinds[name].model_validate({**given, "type": name})


def descriptions(kind: type[Settings]) -> dict[str, str]:
    """Each setting's attribute docstring, inherited ones included; "" where there is none.

    Pydantic's `use_attribute_docstrings` would parse the source at import, in every command.
    """
    found = {}
    for base in (base for base in reversed(kind.__mro__) if issubclass(base, Settings)):
        (definition,) = ast.parse(dedent(inspect.getsource(base))).body
        assert isinstance(definition, ast.ClassDef)
        for pair in pairwise(definition.body):
            match pair:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                    found[name] = " ".join(text.split())
    return {name: found.get(name, "") for name in kind.model_fields}


def _describe(problem: ErrorDetails) -> str:
    where = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "value_error":
        what = str(problem["ctx"]["error"])
    elif problem["type"] == "missing":
        what = "this setting is required."
    else:
        what = f"{problem['msg']}, not {problem['input']!r:.60}."
    return f"{where}: {what}" if where else what
