"""Reading configs and recipes: a YAML 1.2 file or a preset's name, with KEY=VALUE overrides."""

import json
from collections.abc import Iterable
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ruamel.yaml import YAML, YAMLError

from pdeloom.base.errors import UsageError, suggest
from pdeloom.base.presets import Kind, Preset, all_presets, presets

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_VALUES = 100_000
MAX_PARENTS = 5


def read_document(reference: str, kind: Kind, overrides: Iterable[str] = ()) -> dict[str, Any]:
    """The settings in a file or preset, on top of those it `extends`, with overrides applied."""
    if "://" in reference:
        document = _read_remote(reference, kind)
    else:
        document = _read(_find(reference, kind, Path()), kind, [])
    apply_overrides(document, overrides)
    return document


def apply_overrides(document: dict[str, Any], overrides: Iterable[str]) -> None:
    for override in overrides:
        set_key(document, *parse_override(override))


def parse_override(override: str) -> tuple[str, Any]:
    key, equals, text = override.partition("=")
    if not equals or not key.strip():
        raise UsageError(f"'{override}' is not a setting. Write KEY=VALUE, as in steps=100.")
    return key.strip(), parse_yaml(text, override)


def set_key(document: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key such as `model.width` or `stages.0.rollout`."""
    *parents, last = key.split(".")
    node: Any = document
    for part in parents:
        slot = _slot(node, part, key)
        if isinstance(node, dict) and node.get(slot) is None:
            node[slot] = {}
        node = node[slot]
    node[_slot(node, last, key)] = value


def to_yaml(document: dict[str, Any], version: tuple[int, int] | None = None) -> str:
    yaml, text = YAML(typ="safe", pure=True), StringIO()
    yaml.version = version
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(document, text)
    return text.getvalue()


def as_json_data(value: Any) -> Any:
    """Round-trip through JSON: tuples become lists, and non-finite numbers become None."""
    return json.loads(json.dumps(value), parse_constant=lambda _: None)


def _slot(node: Any, part: str, key: str) -> Any:
    if isinstance(node, dict):
        return part
    if not isinstance(node, list):
        raise UsageError(f"{key}: there is no '{part}' inside the plain value {node!r}.")
    if not part.isdecimal() or int(part) >= len(node):
        raise UsageError(f"{key}: '{part}' must be a list position from 0 to {len(node) - 1}.")
    return int(part)


def _read_remote(uri: str, kind: Kind) -> dict[str, Any]:
    """Read a document from an object store, such as the config saved with a run."""
    from pdeloom.base.storage import Location

    file = Location.of(uri)
    file.check_reachable()
    if not file.fs.isfile(file.path) or file.fs.size(file.path) > MAX_BYTES:
        raise UsageError(f"{file} is not a {kind} file of at most 1 MiB. Check the path.")
    with TemporaryDirectory() as folder:
        (copy := Path(folder) / file.name).write_bytes(file.read())
        return _read(copy, kind, [])


def _find(reference: str, kind: Kind, folder: Path) -> Path | Preset:
    path = folder / Path(reference).expanduser()
    if path.is_file():
        return path.resolve()
    if reference not in all_presets(kind):
        hint = suggest(reference, presets(kind))
        raise UsageError(f"'{reference}' is neither a {kind} file nor a preset. {hint}")
    return all_presets(kind)[reference]


def _read(found: Path | Preset, kind: Kind, chain: list[Path | Preset]) -> dict[str, Any]:
    """Read a file and its parents. `chain` lists the files that extend it, to detect cycles."""
    path = found.path if isinstance(found, Preset) else found
    if found in chain:
        raise UsageError(f"{path}: `extends` leads back to this file. Remove the cycle.")
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path}: a {kind} may be at most 1 MiB. Is this the right file?")
    document = parse_yaml(found.text if isinstance(found, Preset) else path.read_bytes(), str(path))
    if not isinstance(document, dict):
        raise UsageError(f"{path}: a {kind} is a YAML file of `key: value` lines.")
    parents = document.pop("extends", None) or []
    parents = parents if isinstance(parents, list) else [parents]
    below: dict[str, Any] = {}
    if len(parents) > MAX_PARENTS or (len(parents) > 1 and len(chain) > MAX_PARENTS):
        raise UsageError(f"{path}: `extends` is over {MAX_PARENTS} wide or deep. Join some files.")
    for parent in parents:
        inherited = _read(_find(str(parent), kind, path.parent), kind, [*chain, found])
        below = _merge(below, inherited)
    # `name` is not inherited, or runs would be registered as versions of the parent's model.
    below.pop("name", None)
    return _merge(below, document)


def parse_yaml(text: str | bytes, origin: str) -> Any:
    too_large = UsageError(
        f"{origin}: more than {MAX_DEPTH} levels of nesting or {MAX_VALUES:,} values. Flatten it."
    )
    budget = MAX_VALUES

    # Copying expands aliases, so that an override changes one place only.
    def copy(node: Any, depth: int) -> Any:
        nonlocal budget
        budget -= 1
        if depth > MAX_DEPTH or budget < 0:
            raise too_large
        if isinstance(node, dict):
            return {key: copy(value, depth + 1) for key, value in node.items()}
        return [copy(value, depth + 1) for value in node] if isinstance(node, list) else node

    try:
        return copy(YAML(typ="safe", pure=True).load(text), 0)
    except RecursionError:
        raise too_large from None
    except UsageError:
        raise
    except (ValueError, TypeError) as error:
        raise UsageError(
            f"{origin}: a value is not valid ({error}). Quote it if it is text."
        ) from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{origin}, line {mark.line + 1}" if mark else origin
        problem = getattr(error, "problem", None) or f"not UTF-8 text ({error})"
        raise UsageError(f"{where}: {problem}. Fix the YAML there.") from None


def _merge(base: dict[str, Any], top: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in top.items():
        below = base.get(key)
        # A different `type` has different settings, so it replaces the section instead of merging.
        if (
            isinstance(value, dict)
            and isinstance(below, dict)
            and value.get("type", below.get("type")) == below.get("type")
        ):
            value = _merge(below, value)
        merged[key] = value
    return merged
