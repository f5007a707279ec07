"""Arrays that are read a box at a time, and the container that names them."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pdeloom.base.errors import UsageError, suggest

Box = tuple[slice, ...]

# Simulation data compresses a few times at best; a bomb or a false shape claims far more.
MAX_EXPANSION = 200
ALWAYS_ALLOWED_BYTES = 256 << 20
# Coordinates and other small arrays are read whole.
MAX_WHOLE_BYTES = 256 << 20


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turns a parser's failure into a refusal."""
    try:
        yield
    except UsageError:
        raise
    except Exception as error:  # each parser has its own exception types
        cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise UsageError(
            f"{what} cannot be read ({cause}). It is truncated or damaged: get a new copy."
        ) from None


def check_claim(what: str, claimed: int, stored: int) -> None:
    if claimed > max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * stored):
        raise UsageError(
            f"{what} claims {size_text(claimed)}, but the file holds only {size_text(stored)}. "
            "Its shape is false or its data was never written. If it is real, store it with "
            f"compression below {MAX_EXPANSION} to 1."
        )


def size_text(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.4g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


@dataclass(frozen=True, eq=False)
class Array:
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    fetch: Callable[[Box], Any]
    dims: tuple[str, ...] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)
    # How it lies on disk, which decides the cheap order to read it in.
    column_major: bool = False
    chunks: tuple[int, ...] | None = None
    in_memory: bool = False
    # The file marks it as describing the others: a coordinate, its bounds or a projection.
    is_coordinate: bool = False
    # For each axis of an HDF5 array, the paths of the dimension scales attached to it.
    scales: tuple[tuple[str, ...], ...] = ()

    @classmethod
    def of(cls, name: str, values: np.ndarray) -> "Array":
        return cls(name, values.shape, values.dtype, values.__getitem__, in_memory=True)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def rank(self) -> int:
        """The number of axes longer than 1: MATLAB stores a vector as a matrix."""
        return sum(length > 1 for length in self.shape)

    def read(self, *box: slice) -> np.ndarray:
        with reading(f"'{self.name}'"):
            return np.asarray(self.fetch((*box, *[slice(None)] * (len(self.shape) - len(box)))))

    def whole(self) -> np.ndarray:
        if self.nbytes > MAX_WHOLE_BYTES:
            raise UsageError(
                f"'{self.name}' has shape {self.shape}, too large for coordinates or a "
                "coefficient. If it is a field, name it with --key."
            )
        return self.read()

    def text(self, attribute: str) -> str:
        return text_of(self.attrs.get(attribute, ""))

    def with_leading_axis(self, dim: str) -> "Array":
        return replace(
            self,
            shape=(1, *self.shape),
            fetch=lambda box: self.read(*box[1:])[None],
            dims=(dim, *self.dims),
            chunks=None,
        )

    def reversed(self) -> "Array":
        return replace(
            self,
            shape=self.shape[::-1],
            fetch=lambda box: self.read(*box[::-1]).T,
            column_major=not self.column_major,
            chunks=self.chunks and self.chunks[::-1],
        )


def preceded(first: Array, rest: Array, axis: int, skip: int = 0) -> Array:
    """`rest` without `skip` entries along `axis`, after `first`, which lacks that axis."""
    length = rest.shape[axis] + 1 - skip

    def fetch(box: Box) -> np.ndarray:
        before, wanted, after = box[:axis], range(length)[box[axis]], box[axis + 1 :]
        parts = []
        if wanted[0] == 0:
            parts.append(np.expand_dims(first.read(*before, *after), axis))
            wanted = wanted[1:]
        if wanted:
            later = slice(wanted[0] - 1 + skip, wanted[-1] + skip, wanted.step)
            parts.append(rest.read(*before, later, *after))
        return np.concatenate(parts, axis)

    return replace(rest, shape=(*rest.shape[:axis], length, *rest.shape[axis + 1 :]), fetch=fetch)


@dataclass(eq=False)
class Container:
    """The numeric arrays of one file, by their path in it."""

    kind: str
    arrays: dict[str, Array]
    # Attributes by the path of their group; the root's is "".
    attrs: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    file_name: str = ""
    # The arrays that have been asked for by name, and so are not left out unnoticed.
    taken: set[str] = field(default_factory=set)
    # What its conventions have changed, and the vertical dimensions whose levels become fields.
    notes: tuple[str, ...] = ()
    layers: tuple[str, ...] = ()

    def __contains__(self, name: str) -> bool:
        return name in self.arrays

    def __getitem__(self, name: str) -> Array:
        if (path := name.lstrip("/")) not in self.arrays:
            raise UsageError(f"there is no numeric array '{name}'. {suggest(path, self.arrays)}")
        self.taken.add(path)
        return self.arrays[path]

    def listing(self, limit: int = 12) -> str:
        """The largest first, since those are the fields."""
        arrays = sorted(self.arrays.values(), key=lambda array: -array.size)
        shown = [f"'{array.name}' {array.shape}" for array in arrays[:limit]]
        hidden = len(self.arrays) - len(shown)
        return ", ".join(shown) + (f" and {hidden} more" if hidden else "")


def is_numeric(dtype: np.dtype) -> bool:
    return dtype.kind in "biufc"


def text_of(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def texts_of(value: Any) -> list[str]:
    return [text_of(item) for item in np.atleast_1d(value).tolist()]


def numbers_in(attrs: Mapping[str, Any]) -> dict[str, float]:
    """The entries that are one finite number."""
    found = {}
    for name, value in attrs.items():
        if isinstance(value, int | float | np.number | np.ndarray):
            one = np.asarray(value)
            if one.size == 1 and one.dtype.kind in "iuf" and np.isfinite(one).all():
                # Through text, so that a float32 0.01 stays 0.01.
                found[text_of(name)] = float(str(one.reshape(())[()]))
    return found
