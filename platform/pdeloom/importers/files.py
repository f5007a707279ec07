"""Finding the files that a user means, and recording what they were."""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from threading import Event
from typing import Any

from pdeloom.base.errors import UsageError
from pdeloom.base.storage import Location
from pdeloom.data.manifest import FILE_NAME, Split
from pdeloom.importers.containers.opening import is_one_item
from pdeloom.importers.containers.references import parts_of
from pdeloom.importers.containers.vtk import FRAMES, SERIES

Reference = str | os.PathLike[str] | Location

_SUFFIXES = (
    ".h5",
    ".hdf5",
    ".hdf",
    ".mat",
    ".nc",
    ".nc4",
    ".npy",
    ".npz",
    ".pt",
    ".pth",
    ".dat",
    *SERIES,
    *FRAMES,
)
_TEXT = (".txt", ".csv")
_SPLIT_WORDS: dict[str, Split] = {
    "train": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
}


def find_files(reference: Reference) -> list[Location]:
    """A file or Zarr store itself, or the data files in a folder and below, in natural order."""
    root = Location.of(reference)
    root.check_reachable()
    if not root.exists():
        raise UsageError(f"{root} does not exist. Check the path.")
    if not root.fs.isdir(root.path) or is_one_item(root):
        return [root]
    if not (found := sorted(_walk(root), key=_natural)):
        if (root / FILE_NAME).exists():
            raise UsageError(f"{root} is a dataset already. Pass it to `pdeloom train --data`.")
        if (root / "shards").exists():
            raise UsageError(f"{root} is an unfinished dataset. Run its import or generate again.")
        raise UsageError(
            f"{root} holds no data files ({', '.join(_SUFFIXES)} or Zarr). Name a file with "
            "another ending directly."
        )
    return found


def split_by_name(file: Location, root: Location) -> Split | None:
    """The split that a file's name or the folders between it and `root` spell out."""
    for part in reversed(
        file.uri.removeprefix(root.uri).split("/") if file != root else [file.name]
    ):
        words = re.split(r"[^a-z]+", part.lower())
        if len(named := {_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS}) == 1:
            return named.pop()
    return None


def fingerprint(reference: Reference, stop: Event | None = None) -> dict[str, Any]:
    """A file's entry in `origin`. A folder or a mesh series is hashed with all its parts."""
    file = Location.of(reference)
    digest, size = hashlib.sha256(), 0
    buffer = memoryview(bytearray(4 << 20))
    for label, path in _contents(file):
        digest.update(label.encode())
        with file.fs.open(path, "rb") as stream:
            while (count := stream.readinto(buffer)) and not (stop and stop.is_set()):
                digest.update(buffer[:count])
                size += count
    return {"location": str(file), "bytes": size, "sha256": digest.hexdigest()}


def _contents(file: Location) -> list[tuple[str, str]]:
    """Each path to hash, after a label that does not change when the whole is moved."""
    if file.fs.isdir(file.path):
        return [(f"{p.removeprefix(file.path)}\0", p) for p in sorted(file.fs.find(file.path))]
    parts = parts_of(Path(file.path)) if file.is_local else []
    return [("", file.path), *((f"{part.name}\0", str(part)) for part in parts)]


def _walk(root: Location) -> Iterator[Location]:
    collections: list[str] = []
    for folder, folders, names in root.fs.walk(root.path):
        here = Location(root.uri + folder.removeprefix(root.path).rstrip("/"))
        if {"zarr.json", ".zgroup"} & set(names) or ("constant" in folders and is_one_item(here)):
            folders.clear()
            yield here
            continue
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        # The files that a series refers to are part of it.
        if any(name.lower().endswith(".pvd") for name in names):
            collections.append(f"{here.uri}/")
        parts: tuple[str, ...] = FRAMES if f"{here.uri}/".startswith(tuple(collections)) else ()
        if any(name.lower().endswith((".xdmf", ".xmf")) for name in names):
            parts += (".h5", ".hdf5")
        for name in (name for name in names if not name.lower().endswith(parts)):
            file, ending = here / name, name.lower()
            if not name.startswith(".") and (
                ending.endswith(_SUFFIXES)
                # A README is text too, and only COMSOL's starts with a % header.
                or (ending.endswith(_TEXT) and b"%" in file.fs.cat_file(file.path, start=0, end=4))
            ):
                yield file


def _natural(file: Location) -> list[Any]:
    parts = re.split(r"([0-9]+)", file.uri)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]
