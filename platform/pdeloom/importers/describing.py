"""A reading and the user's flags, resolved into a description and the part of the file to keep."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from pdeloom.base.errors import UsageError, suggest
from pdeloom.fields.description import Description
from pdeloom.importers.axes import Axis, clock, kept_part, space_axis
from pdeloom.importers.end_point import repeats_its_start
from pdeloom.importers.options import ImportOptions
from pdeloom.importers.reading import Reading

MAX_FRAME_BYTES = 256 << 20


@dataclass
class Plan:
    """How one reading becomes trajectories. It holds no open file."""

    description: Description
    samples: range
    frames: range
    space: dict[str, Axis]
    # Positions of the kept fields among the reading's.
    channels: list[int]
    # The axes whose repeated end point is dropped.
    closed: set[str]
    uneven_time: dict[str, Any] | None
    notes: list[str]


def plan(reading: Reading, options: ImportOptions, name: str, closed: set[str] | None) -> Plan:
    """`closed` is what an earlier file of the source decided, if there is one."""
    notes = list(reading.notes)
    samples = kept_part(reading.length("sample"), "sample", options, least=1)
    frames = kept_part(reading.length("time"), "time", options, least=2)
    if "y" not in reading.space and options.cut("y") != slice(None):
        raise UsageError("--y does not apply to 1D data. Use --x, or check --axes.")
    if closed is None:
        closed = {a for a in reading.space if repeats_its_start(reading, a, options, notes)}
    space = {a: space_axis(reading, a, options, a in closed, notes) for a in reading.space}
    time = clock(reading, frames, options, notes)
    fields, channels = _fields(reading, options, list(space.values()), notes)
    _check_known("divergence-free", options.divergence_free, {f["vector"] for f in fields} - {None})
    axes = space.values()
    if not options.boundary and any(axis.boundary == "unknown" for axis in axes):
        notes.append("A boundary is unknown. Models use periodic ones: see --boundary.")
    content = {
        "name": _printable(options.name or reading.name or name)[:200],
        "grid": {
            "shape": [len(axis.kept) for axis in axes],
            "domain": [(axis.low, axis.high) for axis in axes],
            "boundary": [axis.boundary for axis in axes],
            "coordinates": [a.uneven for a in axes] if any(a.uneven for a in axes) else None,
        },
        "fields": fields,
        "dt": time.dt,
        "start_time": time.start,
        "equation": options.equation,
        "coefficients": {_printable(k): v for k, v in reading.coefficients.items()}
        | options.coefficient,
        "divergence_free": options.divergence_free,
    }
    description = Description.parse(content, "as described")
    if 4 * sum(len(v.field_names) for v in reading.variables) * description.grid.points > (
        MAX_FRAME_BYTES
    ):
        raise UsageError(
            f"a frame of shape {description.frame_shape} is over the limit of 256 MiB. "
            "Check the axes, or thin it, as with --x ::4 --y ::4."
        )
    return Plan(description, samples, frames, space, channels, closed, time.uneven, notes)


def _fields(
    reading: Reading, options: ImportOptions, axes: list[Axis], notes: list[str]
) -> tuple[list[dict[str, Any]], list[int]]:
    names: list[str] = []
    offsets: list[tuple[float, ...] | None] = []
    channel_vectors: dict[str, tuple[str, ...]] = {}
    for variable in reading.variables:
        count = len(variable.field_names)
        names += map(_printable, variable.field_names)
        plain = not variable.is_complex
        offsets += variable.offsets if plain and len(variable.offsets) == count else [None] * count
        if variable.vector and plain:
            channel_vectors[_printable(variable.vector)] = tuple(names[-count:])
        if variable.is_complex:
            parts = " and ".join(names[-count:])
            notes.append(f"'{variable.array.name}' is complex, and becomes {parts}. See --only.")
        if "time" not in variable.axes:
            notes.append(f"'{variable.array.name}' has no time axis; every frame repeats it.")
    vectors = {
        vector: [names.index(name) for name in components]
        for vector, components in (reading.vectors | channel_vectors).items()
        if set(components) <= set(names)
    }
    if options.fields and len(options.fields) != len(names):
        raise UsageError(
            f"--fields has {len(options.fields)} names for the {len(names)} fields "
            f"{', '.join(names)}. Give one for each."
        )
    names = list(options.fields or names)
    if len(set(names)) < len(names):
        raise UsageError(
            f"its fields would be named {', '.join(names)}, and names must differ. Rename them "
            "with --fields, or choose arrays with --key."
        )
    _check_known("only", options.only, names)
    channels = [names.index(name) for name in options.only] or list(range(len(names)))
    kept = [names[channel] for channel in channels]
    _check_known("offset", options.offset, kept)
    _check_known("conserved", options.conserved, kept)
    for vector, components in options.vector.items():
        _check_known("vector", components, kept)
        in_order = [name for name in kept if name in components] == list(components)
        if not in_order or len(components) != len(axes):
            raise UsageError(
                f"--vector {vector} needs {len(axes)} components, stored in the order of the "
                "axes. Use --only to put fields in order."
            )
        vectors[vector] = [names.index(name) for name in components]
    # A vector that has lost a component, or has them out of order, is plain scalars.
    vector_of = {
        channel: vector
        for vector, group in vectors.items()
        if [c for c in channels if c in group] == group and len(group) == len(axes)
        for channel in group
    }
    fields = []
    for name, channel in zip(kept, channels, strict=True):
        offset: Any = options.offset.get(name) or offsets[channel] or [None] * len(axes)
        if len(offset) != len(axes):
            raise UsageError(f"'{name}' needs {len(axes)} offsets, one per axis, not {offset}.")
        fields.append(
            {
                "name": name,
                "offset": [axis.offset(part) for axis, part in zip(axes, offset, strict=True)],
                "vector": vector_of.get(channel),
                "conserved": name in options.conserved,
            }
        )
    return fields, channels


def _check_known(flag: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            way_out = suggest(name, known) if known else "Name one with --vector NAME=u,v."
            raise UsageError(f"--{flag}: there is no '{name}'. {way_out}")


def _printable(text: str) -> str:
    """A name from a file must not steer the terminal."""
    return "".join(letter if letter.isprintable() else "_" for letter in text)
