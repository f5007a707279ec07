"""Changes to a file's arrays by the names of their dimensions. Values are still read on demand."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from pdeloom.importers.arrays import Array, Box, Container


def with_arrays(file: Container, arrays: Iterable[Array], note: str | None = None) -> Container:
    changed = file.arrays | {array.name: array for array in arrays}
    return replace(file, arrays=changed, notes=(*file.notes, *filter(None, [note])))


def consumed(array: Array) -> Array:
    """Its meaning has been applied, so it is neither read nor reported as left out."""
    return replace(array, dims=(), is_coordinate=True, attrs={})


def line(name: str, values: np.ndarray, attrs: Mapping[str, object]) -> Array:
    return replace(Array.of(name, values), dims=(name,), attrs=attrs, is_coordinate=True)


def selected(array: Array, dim: str, order: np.ndarray) -> Array:
    """With these entries along a dimension."""
    axis = array.dims.index(dim)

    def fetch(box: Box) -> np.ndarray:
        wanted = order[box[axis]]
        span = slice(wanted.min(), wanted.max() + 1)
        return array.read(*box[:axis], span, *box[axis + 1 :]).take(wanted - span.start, axis)

    shape = (*array.shape[:axis], len(order), *array.shape[axis + 1 :])
    return replace(array, shape=shape, fetch=fetch)


def at(array: Array, dim: str, index: int) -> Array:
    """One entry along a dimension, without that dimension."""
    axis = array.dims.index(dim)
    return replace(
        array,
        shape=array.shape[:axis] + array.shape[axis + 1 :],
        dims=array.dims[:axis] + array.dims[axis + 1 :],
        fetch=lambda box: array.read(*box[:axis], slice(index, index + 1), *box[axis:]).squeeze(
            axis
        ),
        chunks=None,
    )


def renamed(array: Array, names: Mapping[str, str]) -> Array:
    return replace(array, dims=tuple(names.get(dim, dim) for dim in array.dims))


def stacked(array: Array, lengths: Mapping[str, int], name: str) -> Array:
    """With one leading dimension for all of these. It is repeated along those that it lacks."""
    rest = [axis for axis, dim in enumerate(array.dims) if dim not in lengths]
    places = list(np.ndindex(*lengths.values()))

    def entry(place: tuple[int, ...]) -> Array:
        one = array
        for dim, index in zip(lengths, place, strict=True):
            one = at(one, dim, index) if dim in one.dims else one
        return one

    return replace(
        array,
        shape=(len(places), *(array.shape[axis] for axis in rest)),
        dims=(name, *(array.dims[axis] for axis in rest)),
        fetch=lambda box: np.stack([entry(place).read(*box[1:]) for place in places[box[0]]]),
        chunks=None,
    )


def beside(array: Array, other: Array, box: Box) -> np.ndarray:
    """The part of `array` under a box of `other`, to broadcast against that. It has fewer dims."""
    cuts = dict(zip(other.dims, box, strict=True))
    values = array.read(*(cuts[dim] for dim in array.dims))
    values = values.transpose([array.dims.index(dim) for dim in other.dims if dim in array.dims])
    return np.expand_dims(values, [n for n, dim in enumerate(other.dims) if dim not in array.dims])
