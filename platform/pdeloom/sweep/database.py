"""The SQLite file of a sweep's studies, on the driver's disk and in storage."""

import shlex
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock

from pdeloom.base.errors import UsageError
from pdeloom.base.home import home
from pdeloom.base.storage import Location


def dashboard_command(url: str) -> str:
    return f"optuna-dashboard {shlex.quote(url)}"


class Database:
    """SQLite needs a local disk, so storage holds a copy that every change replaces."""

    def __init__(self, folder: Location) -> None:
        self._copy = folder / "study.db"
        self._file = home() / "sweeps" / folder.name / "study.db"
        self._file.parent.mkdir(parents=True, exist_ok=True)
        self.url = f"sqlite:///{self._file}"

    def restore(self) -> None:
        """The copy in storage counts, since another machine may have taken the sweep further."""
        if self._is_its_own_copy or not self._copy.exists():
            return
        with closing(sqlite3.connect(":memory:")) as copy, self._connection() as local:
            try:
                copy.deserialize(self._copy.read())
                copy.backup(local)
            except (sqlite3.DatabaseError, MemoryError) as error:
                raise UsageError(
                    f"{self._copy} is damaged ({error}). Delete it to go on from {self._file}, "
                    "or start another sweep with name=..."
                ) from None

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Trials take turns, so that no copy overwrites a newer one."""
        with FileLock(f"{self._file}.lock"):
            yield
            if not self._is_its_own_copy:
                with self._connection() as local:
                    self._copy.write(local.serialize())

    @property
    def _is_its_own_copy(self) -> bool:
        return self._copy.is_local and Path(self._copy.uri) == self._file

    def _connection(self) -> closing[sqlite3.Connection]:
        return closing(sqlite3.connect(self._file, timeout=60))
