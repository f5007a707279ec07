"""A mesh file may refer only to files beside or below it. VTK itself would open any."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from xml.etree import ElementTree

from pdeloom.base.errors import UsageError

_INDEXES, _XDMF = (".pvd", ".pvtu", ".pvtp", ".pvtr", ".pvts", ".pvti", ".vtm"), (".xdmf", ".xmf")
_MAX_INDEX_BYTES = 256 << 20
# The folders of an OpenFOAM case's mesh and times.
_OF_A_CASE = re.compile(r"constant|processor.*|-?\d[\d.e+-]*")
_INCLUDE = re.compile(rb'#s?include\w*\s+"([^"]*)"')


def check_references(file: Path) -> None:
    if file.is_dir() or file.suffix.lower() == ".foam":
        _check_case((file if file.is_dir() else file.parent).resolve())
    else:
        for part in parts_of(file):
            _check_hdf5(part)


def parts_of(file: Path) -> list[Path]:
    """The other files that hold a file's values, in order of name."""
    root = file.parent.resolve()
    if file.suffix.lower() == ".foam":
        folders = (one for one in root.iterdir() if _OF_A_CASE.fullmatch(one.name))
        return sorted(part for one in folders for part in one.rglob("*") if part.is_file())
    # Each with whether it is XML, which an included file is whatever its name.
    waiting, seen = [(file, file.suffix.lower() in (*_INDEXES, *_XDMF))], set[Path]()
    for holder, is_xml in waiting:
        for name, included in _named_in(holder) if is_xml else ():
            target = _within(root, holder, name)
            if not target.is_file():
                raise UsageError(f"it refers to {name}, which is missing. Copy that with it.")
            if target not in seen:
                seen.add(target)
                waiting.append((target, included or target.suffix.lower() in _INDEXES))
    return sorted(seen)


def _within(root: Path, holder: Path, name: str) -> Path:
    target = (holder.parent / name).resolve()
    if not target.is_relative_to(root) or name.startswith(("$", "~")) or "://" in name:
        raise UsageError(
            f"it refers to {name}, which is not beside or below it, and is never followed. Move "
            "that file there, and name it by a relative path."
        )
    return target


def _named_in(file: Path) -> Iterator[tuple[str, bool]]:
    if file.stat().st_size > _MAX_INDEX_BYTES:
        raise UsageError(f"{file.name} is over 256 MiB of XML. Save its values in HDF5 or .vtu.")
    text = file.read_bytes()
    if re.search(rb"<!ENTITY[^>]*\b(SYSTEM|PUBLIC)\b|xml:base", text):
        raise UsageError(
            f"{file.name} draws on another file, which is never followed. Remove that."
        )
    try:
        elements = ElementTree.fromstring(text).iter()
    except ElementTree.ParseError as error:
        raise UsageError(f"{file.name} is not whole XML ({error}). Get a new copy.") from None
    for element in elements:
        for key in ("file", "Source", "href"):
            if name := element.get(key):
                yield name, key == "href"
        kind = element.get("Format", "XML").upper()
        if element.tag == "DataItem" and kind != "XML" and (name := (element.text or "").strip()):
            yield (name.rpartition(":")[0] if kind.startswith(("HDF", "H5")) else name), False


def _check_hdf5(file: Path) -> None:
    """Opening one refuses links to other files."""
    import h5py

    from pdeloom.importers.containers.hdf5 import open_hdf5

    if h5py.is_hdf5(file):
        with ExitStack() as stack:
            open_hdf5(str(file), file.stat().st_size, stack)


def _check_case(root: Path) -> None:
    for file in root.rglob("*"):
        if file.is_symlink():
            _within(root, file, file.name)
        # A directive stands in a file's settings, which come before or after its lists.
        elif file.is_file() and file.relative_to(root).parts[0] != "system":
            with file.open("rb") as stream:
                while piece := stream.read(16 << 20) + stream.readline(4096):
                    for name in _INCLUDE.findall(piece):
                        _within(root, file, name.decode(errors="replace"))
