"""A file may refer only to files beside or below it. VTK and HDF5 themselves would open any."""

import gzip
import json
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from xml.parsers import expat

from pdeloom.base.errors import UsageError

# Files that list others: by time, and as the pieces of one time.
COLLECTIONS = (".pvd", ".series")
INDEXES = (".pvtu", ".pvtp", ".pvtr", ".pvts", ".pvti", ".vtm", ".vtpc", ".vtpd")
XDMF = (".xdmf", ".xmf")
_MAX_INDEX_BYTES = 256 << 20
# The folders of an OpenFOAM case's mesh and times.
_OF_A_CASE = re.compile(r"constant|processor.*|-?\d[\d.e+-]*")
_INCLUDE = re.compile(rb'#\s*s?include\w*(?:\s|/\*.{0,4096}?\*/|//[^\n]*\n)*+"([^"]*)"', re.DOTALL)
_IN_THE_CASE = re.compile(r"(?:\$FOAM_CASE|\$\{FOAM_CASE\}|<case>|<(constant|system)>)/")


def check_references(file: Path) -> None:
    if file.is_dir() or file.suffix.lower() == ".foam":
        _check_case((file if file.is_dir() else file.parent).resolve())
    else:
        for part in (file, *parts_of(file)):
            _check_hdf5(part)


def parts_of(file: Path) -> list[Path]:
    """The other files that hold a file's values, in order of name."""
    root, ending = file.parent.resolve(), file.suffix.lower()
    if ending == ".foam":
        folders = (one for one in root.iterdir() if _OF_A_CASE.fullmatch(one.name))
        return sorted(part for one in folders for part in one.rglob("*") if part.is_file())
    if ending in (".h5", ".hdf5"):
        from pdeloom.importers.containers.hdf5 import virtual_sources

        return virtual_sources(file)
    waiting = [file] * (ending in (*COLLECTIONS, *INDEXES, *XDMF))
    parts, seen = set[Path](), set[Path]()
    for holder in waiting:
        for name, is_included in _named_in(holder):
            parts.add(part_within(root, holder, name))
            if is_included or Path(name).suffix.lower() in INDEXES:
                # What a linked index lists is looked for beside the link.
                index = (holder.parent / name).parent.resolve() / Path(name).name
                waiting += [index] * (index not in seen)
                seen.add(index)
    return sorted(parts)


def listed_in(index: Path) -> list[tuple[float | None, Path]]:
    """The files of a collection or of an index of pieces, each with its time if it has one."""
    return [
        (float(entry["timestep"]) if "timestep" in entry else None, index.parent / name)
        for _, entry, _ in _elements(index)
        if (name := entry.get("file") or entry.get("Source"))
    ]


def heavy_data_in(text: str, form: str) -> tuple[str, str, str]:
    """The file that an XDMF DataItem names; for HDF5, the array's path and any selection too."""
    if form.lower() == "binary":
        return text.strip(), "", ""
    place, _, selection = text.strip().partition("|")
    name, _, path = place.rpartition(":")
    return name.strip(), path.strip(), selection


def included_file(case: Path, holder: Path, name: str) -> Path:
    """What an OpenFOAM file's #include names. It need not exist."""
    if start := _IN_THE_CASE.match(name):
        holder, name = case / (start[1] or "") / "file", name[start.end() :]
    if re.search(r"[$<\\]", name):
        raise _outside(name)
    _within(case.resolve(), holder, name)
    return holder.parent / name


def part_within(root: Path, holder: Path, name: str) -> Path:
    if not (target := _within(root, holder, name)).is_file():
        raise UsageError(f"it refers to {name}, which is missing. Copy that with it.")
    return target


def _within(root: Path, holder: Path, name: str) -> Path:
    target = Path(os.path.realpath(holder.parent / name))
    if (
        target.parts[: len(root.parts)] != root.parts
        or name.startswith(("$", "~"))
        or "://" in name
    ):
        raise _outside(name)
    return target


def _outside(name: str) -> UsageError:
    return UsageError(
        f"it refers to {name}, which is not beside or below it, and is never followed. Move "
        "that file there, and name it by a relative path."
    )


def _named_in(file: Path) -> Iterator[tuple[str, bool]]:
    for tag, entry, text in _elements(file):
        for key in ("file", "Source", "href"):
            if name := entry.get(key):
                yield name, key == "href"
        form = entry.get("Format") or "XML"
        is_heavy = tag == "DataItem" and form.upper() != "XML" and not entry.get("Reference")
        if is_heavy and (name := heavy_data_in("".join(text), form)[0]):
            yield name, False


def _elements(file: Path) -> list[tuple[str, dict[str, Any], list[str]]]:
    """Each one's tag, its attributes, and its text."""
    if file.stat().st_size > _MAX_INDEX_BYTES:
        raise UsageError(f"{file.name} is over 256 MiB of XML. Save its values in HDF5 or .vtu.")
    found: list[tuple[str, dict[str, Any], list[str]]] = []

    def check_entity(_: str, __: bool, value: str | None, *___: object) -> None:
        if value is None:
            raise UsageError(
                f"{file.name} draws on another file, which is never followed. Remove that."
            )

    parser, texts = expat.ParserCreate(), list[list[str]]()
    parser.buffer_text, parser.EntityDeclHandler = True, check_entity
    parser.CharacterDataHandler = lambda text: texts[-1].append(text)
    parser.EndElementHandler = lambda _: texts.pop()

    def begin(tag: str, entry: dict[str, Any]) -> None:
        texts.append([])
        found.append((tag, entry, texts[-1]))

    parser.StartElementHandler = begin
    try:
        if file.suffix.lower() == ".series":
            listed = json.loads(file.read_bytes())["files"]
            return [("", {"file": str(one["name"]), "timestep": one["time"]}, []) for one in listed]
        parser.Parse(file.read_bytes(), True)
    except UsageError:
        raise
    except (expat.ExpatError, ValueError, LookupError, TypeError) as error:
        raise UsageError(f"{file.name} is no whole index ({error}). Get a new copy.") from None
    return found


def _check_hdf5(file: Path) -> None:
    """Opening one refuses links to other files."""
    import h5py

    from pdeloom.importers.containers.hdf5 import open_hdf5

    if h5py.is_hdf5(file):
        with ExitStack() as stack:
            open_hdf5(str(file), file.stat().st_size, stack)


def _check_case(root: Path) -> None:
    """All that VTK or `foam_files` may open: the mesh, the times and whatever they include."""
    waiting = [one for one in root.iterdir() if _OF_A_CASE.fullmatch(one.name)]
    waiting, seen = [*waiting, *root.glob("system/fv[OMC]*")], set[Path]()
    for path in waiting:
        _within(root, path, path.name)
        if (key := path.resolve() if path.is_dir() else path.parent.resolve() / path.name) in seen:
            continue
        seen.add(key)
        if path.is_dir():
            waiting += path.iterdir()
        elif path.is_file():
            for name in _includes(path):
                included = included_file(root, path, name)
                waiting += [included, included.with_name(f"{included.name}.gz")]


def _includes(file: Path) -> Iterator[str]:
    """A directive stands in a file's settings, which come before or after its lists."""
    with file.open("rb") as plain:
        is_packed, rest = plain.peek(2).startswith(b"\x1f\x8b"), b""
        stream = gzip.GzipFile(fileobj=plain) if is_packed else plain
        try:
            while piece := stream.read(16 << 20):
                yield from map(os.fsdecode, _INCLUDE.findall(rest + piece))
                rest = piece[-(1 << 16) :]
        except (EOFError, gzip.BadGzipFile) as error:
            raise UsageError(f"{file.name} is damaged ({error}). Get a new copy.") from None
