"""`--parameters`: a table whose first column names a run, and whose others are its parameters."""

from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from pdeloom.base.errors import UsageError
from pdeloom.base.storage import Location
from pdeloom.importers.schema.columns import printable
from pdeloom.importers.schema.unused_variables import LEFT_OUT

Path = tuple[str, ...]


class ParameterTable:
    def __init__(self, reference: str, ignored: tuple[str, ...] = ()) -> None:
        # Imported here because a prediction from a plain array must not need pandas.
        from pdeloom.importers.containers.delimited import numbers_of, read_table

        self.file = Location.of(reference)
        self.file.check_reachable()
        if not self.file.fs.isfile(self.file.path):
            raise UsageError(f"--parameters: {self.file} is no file. Check the path.")
        try:
            table = read_table(self.file, text_columns=1)
            runs, table = table.iloc[:, 0], table.iloc[:, 1:].rename(columns=printable)
            self.columns = tuple(table.columns)
            table = table.drop(columns=[name for name in table if name in ignored])
            self._unused = [name for name in table if not _has_numbers(table[name])]
            numbers = {n: numbers_of(table[n]) for n in table if n not in self._unused}
        except UsageError as error:
            raise UsageError(f"{self.file}: {error}") from None
        if not numbers:
            raise UsageError(
                f"{self.file} has no column of numbers after its first. Name each run's file or "
                "folder in the first column, and a parameter in each other one."
            )
        self.names = tuple(numbers)
        self._rows: dict[Path, list[tuple[int, str, dict[str, float]]]] = {}
        for at, (line, run) in enumerate(runs.items()):
            values = {name: float(column[at]) for name, column in numbers.items()}
            self._rows.setdefault(_path(run), []).append((line, printable(run), values))
        self._used: set[Path] = set()
        self._reach = Counter[int]()

    def expect(self, files: Iterable[Location]) -> None:
        """Numbered files may lie in numbered folders. The table is of those that use more rows."""
        self._reach = Counter(depth for depth, _ in {m for f in files for m in self._matches(f)})

    def of(self, file: Location) -> dict[str, float]:
        """The row that names this file, or a folder that holds it."""
        if not (matches := self._matches(file)):
            shown = ", ".join(f"'{rows[0][1]}'" for rows in list(self._rows.values())[:3])
            raise UsageError(
                f"no row of {self.file} names it or its folder: the first column has {shown}. Add "
                "a row for it, with the name in the first column."
            )
        ranks = {path: (self._reach[depth], len(path)) for depth, path in matches}
        path, *rivals = (path for path, rank in ranks.items() if rank == max(ranks.values()))
        if rivals and path != _path(file.name):
            lines = " and ".join(str(self._rows[one][0][0]) for one in (path, *rivals))
            raise UsageError(
                f"lines {lines} of {self.file} both fit its path. Write a file with its ending, "
                "or a folder after the folder that holds it."
            )
        self._used.add(path)
        (line, run, values), *others = self._rows[path]
        for name in (name for name, value in values.items() if not np.isfinite(value)):
            raise UsageError(f"line {line} of {self.file} has no number for '{name}'. Fill it in.")
        for other, _, _ in (row for row in others if row[2] != values):
            raise UsageError(
                f"lines {line} and {other} of {self.file} give '{run}' different values. Keep one, "
                "or name each run with its folder."
            )
        return values

    def notes(self) -> Iterator[str]:
        if self._unused:
            yield (
                f"{LEFT_OUT}: {', '.join(self._unused)} of {self.file.name}, as text. Write a "
                "number for each kind to make it a parameter."
            )
        if idle := [rows[0][1] for path, rows in self._rows.items() if path not in self._used]:
            shown = ", ".join(f"'{run}'" for run in idle[:8])
            yield f"{len(idle)} row(s) of {self.file.name} name no run that was read: {shown}."

    def _matches(self, file: Location) -> list[tuple[int, Path]]:
        """The rows that name a file or a folder above it, each after how far above that is."""
        path = _path(str(file))
        ends = [(0, path), (0, (*path[:-1], *_path(PurePosixPath(path[-1]).stem)))]
        ends += [(depth, path[:-depth]) for depth in range(1, len(path))]
        names = ((depth, end[start:]) for depth, end in ends for start in range(len(end)))
        return [(depth, name) for depth, name in names if name in self._rows]


def _has_numbers(column: Any) -> bool:
    """A column with a typing error or units in it is one of numbers too, and is then refused."""
    if column.dtype == float:
        return bool(np.isfinite(column).any())
    filled = [cell for cell in column if cell]
    return 2 * sum(cell.lstrip("+-−.")[:1].isdigit() for cell in filled) >= max(len(filled), 1)


def _path(text: str) -> Path:
    """In any letter case, and without the leading zeros that a spreadsheet takes off a number."""
    parts = [
        part for part in text.strip().casefold().replace("\\", "/").split("/") if part.strip(".")
    ]
    return tuple(str(int(part)) if part.isdecimal() else part for part in parts)
