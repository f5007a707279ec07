"""OpenFOAM's dictionaries and lists, as data: macros are expanded, and code stays text."""

import gzip
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pdeloom.base.errors import UsageError
from pdeloom.importers.containers.references import included_file

# An entry's value is a dictionary, or a flat list of words, numbers and `Values`.
Dictionary = dict[str, Any]

_TOKEN = re.compile(
    rb"""\s+ | //[^\n]* | /\*.*?(?:\*/|\Z)
    | List<(?P<type>scalar|vector|label|\w*[tT]ensor)> \s* (?P<count>\d+) \s* \(
    | (?P<word> "(?:\\.|[^"\\])*" | \#\{.*?(?:\#\}|\Z) | \#eval\s*\{[^}]*\} | \$\{[^}]*\}
        | \[[^][]*\] | [{}();] | (?:[^\s{}();"/]|/(?![/*]))+ )""",
    re.DOTALL | re.VERBOSE,
)
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_BACKUP = re.compile(r"\..*|.*(~|_0|\.(orig|org|bak|old|template|m4))")
_WIDTHS = {
    b"scalar": 1,
    b"vector": 3,
    b"symmTensor": 6,
    b"tensor": 9,
    b"label": 1,
    b"sphericalTensor": 1,
}
_MAX_BYTES, _MAX_NESTING, _MAX_TOKENS = 1 << 30, 32, 1 << 20


class DictionaryFile:
    """One file of a case, with those that it includes."""

    def __init__(self, file: Path, case: Path) -> None:
        self._case, self._budget = case, _MAX_TOKENS
        # The entries that only pass a value on to others, through a macro.
        self.macro_sources: list[Any] = []
        self.entries: Dictionary = {}
        self._read(file, self._tokens(file), [self.entries], 0)

    def _read(
        self, file: Path, tokens: Iterator[Any], scopes: list[Dictionary], depth: int
    ) -> None:
        if depth > _MAX_NESTING:
            raise UsageError(f"{file.name} is nested over {_MAX_NESTING} deep. Check for a loop.")
        for key in tokens:
            if not isinstance(key, str) or key in ";()":
                continue
            if key == "}":
                return
            if key.startswith("#"):
                name = str(next(tokens, "")).strip('"')
                if key in ("#include", "#includeIfPresent", "#sinclude"):
                    other = included_file(self._case, file, name)
                    if other.is_file():
                        self._read(other, self._tokens(other), scopes, depth + 1)
            elif key.startswith("$"):
                if isinstance(found := self._expanded(key, scopes), dict):
                    scopes[-1] |= found
            elif (first := next(tokens, ";")) == "{":
                scopes[-1][key.strip('"')] = inner = Dictionary()
                self._read(file, tokens, [*scopes, inner], depth + 1)
            else:
                scopes[-1][key.strip('"')] = self._value(first, tokens, scopes)

    def _value(self, token: Any, tokens: Iterator[Any], scopes: list[Dictionary]) -> list[Any]:
        value, open_brackets = list[Any](), 0
        while token != ";" or open_brackets > 0:
            if isinstance(token, str) and token in "(){}":
                open_brackets += 1 if token in "({" else -1
            elif isinstance(token, str) and token.startswith("$"):
                found = self._expanded(token, scopes)
                value += found if isinstance(found, list) else [token]
            else:
                value.append(token)
            if (token := next(tokens, None)) is None:
                break
        return value

    def _expanded(self, macro: str, scopes: list[Dictionary]) -> Any:
        path = re.split(r"[./]+", macro.strip("${}:!./"))
        found: Any = next((scope for scope in reversed(scopes) if path[0] in scope), None)
        for key in path:
            found = found.get(key) if isinstance(found, dict) else None
        self.macro_sources += [found] * isinstance(found, list)
        self._spend(len(found or ()))
        return found

    def _tokens(self, file: Path) -> Iterator[Any]:
        content, at = content_of(file), 0
        while match := _TOKEN.search(content, at):
            at = match.end()
            if match["type"]:
                values, at = _list(content, at, int(match["count"]), match["type"])
                yield Values(values)
            elif word := (match["word"] or b"").decode(errors="replace"):
                self._spend(1)
                yield float(word) if _NUMBER.fullmatch(word) else word

    def _spend(self, tokens: int) -> None:
        self._budget -= tokens
        if self._budget < 0:
            raise UsageError("one of its dictionaries has over a million words. Check the case.")


class Values:
    """A list with a value for each face or cell, [place, component]."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array


def content_of(file: Path, first: int = _MAX_BYTES + 1) -> bytes:
    """Its `first` bytes. A file may be compressed, under its name and .gz."""
    file = file if file.exists() else file.with_name(f"{file.name}.gz")
    with (gzip.open if file.suffix == ".gz" else open)(file, "rb") as stream:
        if len(content := stream.read(first)) > _MAX_BYTES:
            raise UsageError(f"{file.name} is over 1 GiB. Decompose the case, or coarsen it.")
    return bytes(content)


def files_in(folder: Path) -> list[Path]:
    """Without backups, and each by its name before any .gz."""
    names = {file.name.removesuffix(".gz") for file in folder.glob("*") if file.is_file()}
    return [folder / name for name in sorted(names) if not _BACKUP.fullmatch(name)]


def class_of(file: Path) -> str:
    found = re.search(rb"FoamFile\s*\{[^}]*?\bclass\s+([\w:]+)", content_of(file, 8192))
    return found[1].decode() if found else ""


def labels_in(file: Path) -> np.ndarray:
    """Of a file that is one list of whole numbers, such as a mesh's `owner`."""
    content = content_of(file)
    if same := re.search(rb"^(\d+)\s*\{(\d+)\}", content[:4096], re.MULTILINE):
        return np.full(min(int(same[1]), 1 << 20), int(same[2]))
    if not (start := re.search(rb"^(\d+)\s*\(", content, re.MULTILINE)):
        raise UsageError(f"{file.name} of its mesh holds no list. Get a new copy.")
    return _list(content, start.end(), int(start[1]), b"label")[0].ravel().astype(int)


def _list(content: bytes, start: int, count: int, kind: bytes) -> tuple[np.ndarray, int]:
    """The values after a list's opening bracket, and where the list ends."""
    head, width = content[:2048], _WIDTHS[kind]
    if re.search(rb"format\s+binary", head):
        name, letter, bits = (b"label", "i", 32) if kind == b"label" else (b"scalar", "f", 64)
        bits = int(stated[1]) if (stated := re.search(name + rb"=(\d+)", head)) else bits
        count = min(count, (len(content) - start) // (width * bits // 8))
        values = np.frombuffer(content, f"<{letter}{bits // 8}", count * width, start)
        return values.reshape(-1, width), start + values.nbytes + 1
    closing = re.compile(
        rb"\)\s*\)" if kind not in (b"scalar", b"label") and count else rb"\)"
    ).search(content, start)
    stop = closing.end() if closing else len(content)
    values = np.fromstring(content[start:stop].translate(None, b"()"), sep=" ")
    return values[: len(values) // width * width].reshape(-1, width), stop
