"""Tables of text, as programs print them and spreadsheets save them."""

import csv
import re
from io import StringIO
from statistics import mode

import numpy as np
import pandas as pd
from charset_normalizer import from_bytes

from pdeloom.base.errors import UsageError
from pdeloom.base.storage import Location

MAX_BYTES = 1 << 30
# A comma comes late, since beside any of the others it is a decimal comma.
_SEPARATORS = "\t;|, "
_HEAD_LINES = 200
_NUMBER = re.compile(r"[-+−]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?")
# An empty row, or a comment. A spreadsheet's #N/A is a value.
_NO_ROW = re.compile(rf'[{_SEPARATORS}"]*$|\s*#+(\s|$)')
_UNITS = re.compile(r"[\[(].*[\])]|-?")


def read_table(file: Location, text_columns: int = 0) -> pd.DataFrame:
    """The rows below the column names, indexed by their line in the file.

    A column of numbers is float, with NaN for an empty cell. Any other is text, as are the
    first `text_columns`, in which 007 stays 007.
    """
    if file.fs.size(file.path) > MAX_BYTES:
        raise UsageError("it is over 1 GiB of text. Save it as NetCDF or HDF5.")
    lines = str(from_bytes(file.read()).best() or "").lstrip("\ufeff").splitlines()
    separator, names, first = _header(lines[:_HEAD_LINES])
    kept = [n for n in range(first, len(lines)) if not _NO_ROW.match(lines[n])]
    widest = max(len(lines[n].split(None if separator == " " else separator)) for n in kept)
    try:
        table = pd.read_csv(
            StringIO("\n".join(lines[n] for n in kept)),
            sep=r"\s+" if separator == " " else separator,
            header=None,
            names=range(max(len(names), widest)),
            dtype=dict.fromkeys(range(text_columns), str),
            skipinitialspace=True,
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
        ).set_axis(np.add(kept, 1))
    except ValueError:
        raise UsageError("a quotation mark is not closed on its line. Remove it.") from None
    if (beyond := table.iloc[:, len(names) :].notna().any(axis=1)).any():
        raise UsageError(
            f"line {beyond.idxmax()} has more cells than the {len(names)} that are named. If its "
            "numbers have decimal commas, separate the columns with semicolons."
        )
    table = table.iloc[:, : len(names)].set_axis(names, axis=1)
    table = table.loc[:, [bool(name) or at < text_columns for at, name in enumerate(names)]]
    if len(twice := table.columns[table.columns.duplicated()]):
        raise UsageError(f"two columns are named '{twice[0]}'. Rename one.")
    return _typed(table, text_columns, separator)


def numbers_of(column: pd.Series) -> np.ndarray:
    """A column of `read_table` that must hold numbers."""
    if column.dtype != float:
        line = (~column.str.fullmatch(_NUMBER) & (column != "")).idxmax()
        raise UsageError(
            f"line {line} has '{column[line][:40]}' in the column '{column.name}', which is no "
            "number. Write a plain one, without units or separators of thousands."
        )
    return column.to_numpy()


def _header(lines: list[str]) -> tuple[str, list[str], int]:
    """The separator, the columns' names, and the place of the first row of values."""
    for separator in _SEPARATORS:
        rows = [_cells(line, separator) for line in lines]
        numeric = {n: row for n, row in enumerate(rows) if any(map(_NUMBER.fullmatch, row))}
        width = mode([*(len(row) for row in reversed(numeric.values())), 0])
        names: list[str] = []
        for number, row in enumerate(rows if width > 1 else ()):
            if number in numeric and names and not _NO_ROW.match(lines[number]):
                return separator, names, number
            if number not in numeric and len(row) >= width and not all(map(_UNITS.fullmatch, row)):
                names = row
    raise UsageError(
        "it has no line of column names with rows of numbers below it. Name each column in the "
        "first line, and separate the columns with commas, semicolons or tabs."
    )


def _cells(line: str, separator: str) -> list[str]:
    """Without the empty ones at the end, which a spreadsheet adds to fill a row."""
    bare = line[: csv.field_size_limit()].replace("\0", "").lstrip("#% ")
    cells = [
        c.strip() for c in next(csv.reader([bare], delimiter=separator, skipinitialspace=True))
    ]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _typed(table: pd.DataFrame, text_columns: int, separator: str) -> pd.DataFrame:
    texts = {
        n: c.fillna("").astype(str).str.strip()
        for n, c in table.items()
        if c.dtype.kind not in "iuf"
    }
    table = table.astype({name: float for name in table if name not in texts})
    numeric = [name for name in table.columns[text_columns:] if name in texts]
    if numeric:
        _check_commas(table, pd.concat([texts[name] for name in numeric]), separator)
    for name, text in texts.items():
        try:
            plain = text.str.replace("−", "-").str.replace(",", ".").replace("", "nan")
            table[name] = plain.to_numpy(object).astype(float) if name in numeric else text
        except ValueError:
            table[name] = text
    return table


def _check_commas(table: pd.DataFrame, cells: pd.Series, separator: str) -> None:
    """A comma in a number must clearly be a decimal one."""
    numbers = cells[cells.str.fullmatch(_NUMBER)]
    if not len(commas := numbers[numbers.str.contains(",")]):
        return
    points = numbers.str.contains(".", regex=False).any()
    points = points or (table.select_dtypes(float) % 1 > 0).any(axis=None)
    thousands = commas.str.fullmatch(r"[-+−]?[1-9]\d{0,2},\d{3}").all()
    if points or (thousands and separator != ";"):
        raise UsageError(
            f"line {commas.index[0]} has {commas.iloc[0]}, whose comma may mark decimals or "
            "thousands. Write all numbers with a decimal point and no other mark."
        )
