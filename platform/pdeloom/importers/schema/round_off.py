"""Components of a vector that hold only the solver's round-off, as across a plane flow."""

import math
import re
from collections.abc import Collection, Iterator
from itertools import product

import numpy as np

from pdeloom.data.audit.values import FILL
from pdeloom.importers.formats.contents import FileContents, Variable

# A component by its name, its array and its channel.
Component = tuple[str, Variable, int]

_SUFFIXED = re.compile(r"(.+?)[_.:]?[xyz]", re.IGNORECASE)
# A solver's iterations leave more than the last digit of float64 wrong.
_LEAST_ROUNDING = 1e-12
_BLOCK_VALUES = 1 << 18


class RoundOff:
    """Of all the readings that it is given."""

    def __init__(self) -> None:
        self.with_signal: set[str] = set()
        self._with_noise: set[str] = set()

    @property
    def names(self) -> set[str]:
        return self._with_noise - self.with_signal

    def add(self, reading: FileContents) -> None:
        for vector, is_certain in _vectors(reading):
            if suspects := {name for name, _, _ in vector} - self.with_signal:
                quiet, noisy = _round_off(reading, vector, suspects, is_certain)
                self.with_signal |= suspects - quiet
                self._with_noise |= noisy


def is_across(reading: FileContents, position: int) -> bool:
    """Whether a vector's component points out of the line or plane that the data lie in."""
    return position not in (reading.meshes[0].axes if reading.meshes else range(reading.dimensions))


def _vectors(reading: FileContents) -> Iterator[tuple[list[Component], bool]]:
    """Each with whether the file says that it is a vector. Three bare channels may be one."""
    by_stem: dict[str, list[Component]] = {}
    vector_of = {name: vector for vector, names in reading.vectors.items() for name in names}
    vector_of = dict.fromkeys("uvwUVW", "velocity") | vector_of
    for variable in (v for v in reading.variables if v.in_time and v.in_space and not v.is_complex):
        own = [(name, variable, channel) for channel, name in enumerate(variable.names)]
        if variable.vector:
            yield own, True
        elif variable.names == tuple(f"{variable.names[0][:-1]}{i}" for i in range(3)):
            yield own, False
        else:
            for component in own:
                suffixed = _SUFFIXED.fullmatch(component[0])
                if stem := vector_of.get(component[0]) or (suffixed and suffixed[1]):
                    by_stem.setdefault(stem, []).append(component)
    yield from ((vector, True) for vector in by_stem.values() if len(vector) in (2, 3))


def _round_off(
    reading: FileContents, vector: list[Component], suspects: Collection[str], is_certain: bool
) -> tuple[set[str], set[str]]:
    """The suspects without a signal, and those of them that are round-off rather than at rest.

    A real signal shows in the first block, and then no more is read.
    """
    kind = vector[0][1].array.dtype
    rounding = max(2 * float(np.finfo(kind).eps) if kind.kind == "f" else 0, _LEAST_ROUNDING)
    peaks, left = np.zeros(len(vector)), set(suspects)
    frames = max(1, _BLOCK_VALUES // math.prod(map(reading.length, "xyz")))
    count = max(1, frames // reading.length("time"))
    for sample, frame in product(
        range(0, reading.length("sample"), count), range(0, reading.length("time"), frames)
    ):
        box = {"sample": slice(sample, sample + count), "time": slice(frame, frame + frames)}
        arrays = {id(variable): variable for _, variable, _ in vector}
        blocks = {key: variable.read(box) for key, variable in arrays.items()}
        for place, (name, variable, channel) in enumerate(vector):
            values = blocks[id(variable)][:, :, channel].astype(float)
            values = np.where(np.abs(values) < FILL, values, 0)
            peaks[place] = max(peaks[place], np.abs(values).max())
            # A trace gas beside a pressure is as small, but is no noise about zero.
            if (
                not is_certain
                and np.square(np.diff(values, axis=2)).sum() < np.square(values).sum()
            ):
                left.discard(name)
        left -= {c[0] for c, own in zip(vector, peaks, strict=True) if own > rounding * peaks.max()}
        if not left:
            break
    # An exact zero along an axis of the domain is the state of the flow.
    exact = {
        name
        for place, (name, _, _) in enumerate(vector)
        if not peaks[place] and not (is_certain and is_across(reading, place))
    }
    return left, left - exact if peaks.any() else set()
