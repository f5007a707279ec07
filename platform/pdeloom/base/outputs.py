"""The one rule for files that a user names as output: they replace only what pdeloom wrote."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from pdeloom.base.errors import UsageError
from pdeloom.base.home import home
from pdeloom.base.storage import Location


class Outputs:
    """An input is never replaced. With `overwrite`, any other file is."""

    def __init__(self, inputs: Iterable[str | Location] = (), overwrite: bool = False) -> None:
        named = (one for one in inputs if not str(one).startswith("models:/"))
        self._inputs, self._overwrite = [Location.of(one) for one in named], overwrite

    def claim(self, file: Location) -> Location:
        """Refuse now what `create` would refuse after the work."""
        file.check_reachable()
        if not file.exists():
            return file
        if any(_holds(one, file) for one in self._inputs) and not _is_ours(file, self._inputs):
            raise UsageError(f"Writing {file} would write over the input. Choose another place.")
        if file.fs.isdir(file.path):
            raise UsageError(f"{file} is a folder. Name a file.")
        if not self._overwrite and not _is_ours(file):
            raise UsageError(
                f"{file} exists, and is not as pdeloom wrote it. Choose another place, or pass "
                "--overwrite to replace it."
            )
        return file

    @contextmanager
    def create(self, file: Location) -> Iterator[IO[bytes]]:
        self.claim(file).remove_abandoned()
        with file.create() as opened:
            yield opened
        # Without the record, replacing the file merely needs --overwrite.
        with suppress(OSError):
            _record(file).write(_version(file))

    def write(self, file: Location, content: bytes) -> None:
        with self.create(file) as opened:
            opened.write(content)

    def write_all(self, folder: Location, files: dict[str, bytes]) -> None:
        """All of them, or none if any is refused."""
        for file in [self.claim(folder / name) for name in files]:
            self.write(file, files[file.name])


def report_folder(reference: str) -> Location:
    folder = Location.of(reference)
    folder.check_reachable()
    if folder.fs.isfile(folder.path):
        raise UsageError(f"--report {folder} is a file, and a report is a folder. Choose another.")
    return folder


def _holds(given: Location, file: Location) -> bool:
    if f"{file.uri}/".startswith(f"{given.uri}/"):
        return True
    return (
        file.is_local and given.is_local and given.exists() and Path(file.uri).samefile(given.uri)
    )


def _is_ours(file: Location, unless_among: Iterable[Location] = ()) -> bool:
    """Whether it is unchanged since pdeloom wrote it, and is no input itself."""
    if any(_holds(given, file) and not given.fs.isdir(given.path) for given in unless_among):
        return False
    record = _record(file)
    return record.exists() and record.read() == _version(file)


def _record(file: Location) -> Location:
    return Location.of(home() / "outputs" / hashlib.sha256(str(file).encode()).hexdigest()[:32])


def _version(file: Location) -> bytes:
    return str(file.fs.ukey(file.path)).encode()
