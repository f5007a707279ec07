"""A section of a config as the keyword arguments of a user's class."""

import inspect
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from pdeloom.base.errors import UsageError, suggest
from pdeloom.base.source_code import users_object

# An argument that is itself a class or a function is written {import: "torch.nn:GELU"}.
IMPORT = "import"


def keywords_of(kind: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    return {p.name: p for p in _parameters(kind) if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def checked_keywords(
    reference: str, given: Mapping[str, Any], section: str, supplied: Collection[str]
) -> dict[str, Any]:
    """`given`, checked against the class's signature. The caller passes those in `supplied`."""
    kind = users_object(reference)
    keywords, arguments = keywords_of(kind), {}
    takes_any = any(p.kind == p.VAR_KEYWORD for p in _parameters(kind))
    for name in supplied:
        if keywords.pop(name, None) is None and not takes_any:
            raise UsageError(
                f"{reference} is built with {' and '.join(supplied)}, and takes no '{name}'. Add "
                "it to the constructor, in a subclass if the class is not yours."
            )
        if name in given:
            raise UsageError(f"{section}.{name} is set for you. Leave it out.")
    for name, value in given.items():
        if name not in keywords and not takes_any:
            hint = suggest(name, keywords) if keywords else "It takes no settings."
            raise UsageError(f"{section}: unknown key '{name}' for {reference}. {hint}")
        if any(references_in(value)):
            arguments[name] = _imported(value)
        elif name in keywords and value is not keywords[name].default:
            arguments[name] = _checked(f"{section}.{name}", value, keywords[name].annotation)
        else:
            arguments[name] = value
    for name, parameter in keywords.items():
        if name not in given and parameter.default is parameter.empty:
            raise UsageError(f"{reference} has no default for '{name}'. Set {section}.{name}.")
    return arguments


def references_in(value: Any) -> Iterator[str]:
    """The code that these arguments name."""
    if _is_import(value):
        yield str(value[IMPORT])
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from references_in(item)


def _is_import(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {IMPORT}


def _imported(value: Any) -> Any:
    if _is_import(value):
        return users_object(str(value[IMPORT]))
    if isinstance(value, dict):
        return {key: _imported(item) for key, item in value.items()}
    return [*map(_imported, value)] if isinstance(value, list | tuple) else value


def _parameters(kind: Any) -> list[inspect.Parameter]:
    # A class's own signature may be that of a `__new__` which takes anything.
    if isinstance(kind, type):
        return list(inspect.signature(kind.__init__).parameters.values())[1:]  # type: ignore[misc]
    return list(inspect.signature(kind).parameters.values())


def _checked(key: str, value: Any, annotation: Any) -> Any:
    try:
        checked = TypeAdapter(annotation).validate_python(value)
    except ValidationError as error:
        raise UsageError(f"{key}: {error.errors()[0]['msg']}, not {value!r:.60}.") from None
    except PydanticUserError:  # it has no annotation, or one that only the class understands
        return value
    # A class may read 4 as a count and 4.0 as a ratio.
    return value if isinstance(value, int) and isinstance(checked, float) else checked
