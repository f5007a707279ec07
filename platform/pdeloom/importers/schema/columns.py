"""The scalars in a reading's arrays, and which of them are predicted and which are given."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np

from pdeloom.base.errors import UsageError, suggest
from pdeloom.emulator.matching import by_name
from pdeloom.importers.formats.contents import FileContents, refuse_steady
from pdeloom.importers.options import ImportOptions, PredictionOptions
from pdeloom.importers.schema.round_off import is_across
from pdeloom.importers.schema.unused_variables import LEFT_OUT


@dataclass(frozen=True)
class Column:
    name: str
    # Its array among the reading's variables, and its position in that one's channels.
    variable: int
    channel: int
    dtype: np.dtype
    in_time: bool
    in_space: bool
    # In cells, where the file says that it is staggered.
    offset: tuple[float, ...] | None
    units: str | None
    vector: str | None
    # Before --fields.
    file_name: str


def choose(
    reading: FileContents, options: ImportOptions, round_off: Collection[str], notes: list[str]
) -> tuple[list[Column], list[Column]]:
    """The fields and the inputs, each in its stored order."""
    every = _columns(reading, notes)
    columns = _renamed([c for c in every if c.name not in reading.geometry], options)
    columns += [column for column in every if column.name in reading.geometry]
    names = tuple(column.name for column in columns)
    if len(set(names)) < len(names):
        raise UsageError(
            f"its fields would be named {', '.join(names)}, and names must differ. Rename them "
            "with --fields, or choose arrays with --key."
        )

    def named(column: Column, among: Collection[str]) -> bool:
        array = reading.variables[column.variable].array.name
        return not {column.name, column.vector, array, array.rpartition("/")[2]}.isdisjoint(among)

    check_known("only", options.only, names)
    told = [*options.inputs, *options.input_axes, *reading.inputs]
    kept = [columns[names.index(name)] for name in options.only] or columns
    if needed := set(options.ignore) & set(reading.geometry):
        raise UsageError(f"--ignore: a mesh needs its {needed.pop()}. Leave that name out.")
    wanted = [*options.wanted_inputs, *reading.geometry]
    kept = [*kept, *(c for c in columns if c not in kept and named(c, wanted))]
    if dropped := [c.name for c in columns if c not in kept and not (c.in_time and c.in_space)]:
        notes.append(f"{LEFT_OUT}: {', '.join(dropped)}. Name an input in --inputs to keep it.")
    kept = [column for column in kept if not named(column, options.ignore)]
    fields = [c for c in kept if c.in_time and c.in_space and not named(c, told)]
    if options.model is not None:
        return _model_columns(kept, fields, options)
    kept = _without_round_off(kept, reading, options, round_off, notes)
    fields = [column for column in kept if column.name in {field.name for field in fields}]
    if not fields:
        if any(column.in_time and column.in_space for column in columns):
            raise UsageError("no field is left to predict. Name fewer in --inputs and --ignore.")
        first = reading.variables[0].array
        refuse_steady(f"'{first.name}' of shape {first.shape} has one state per sample")
    return _with_vectors(fields, reading, options), [c for c in kept if c not in fields]


def check_known(flag: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            way_out = suggest(name, known) if known else "Name one with --vector NAME=u,v."
            raise UsageError(f"--{flag}: there is no '{name}'. {way_out}")


def printable(text: str) -> str:
    """A name from a file must not steer the terminal."""
    return "".join(letter if letter.isprintable() else "_" for letter in text)


def _columns(reading: FileContents, notes: list[str]) -> list[Column]:
    vectors = dict(reading.vectors)
    if reading.roles and reading.dimensions > 1:
        vectors.setdefault("velocity", ("u", "v", "w")[: reading.dimensions])
    vector_of = {name: vector for vector, names in vectors.items() for name in names}
    columns = []
    for number, variable in enumerate(reading.variables):
        names, plain = variable.field_names, not variable.is_complex
        placed = plain and len(variable.offsets) == len(names)
        for channel, name in enumerate(names):
            vector = (variable.vector or vector_of.get(name)) if plain else None
            columns.append(
                Column(
                    printable(name),
                    number,
                    channel,
                    variable.array.dtype,
                    variable.in_time,
                    variable.in_space,
                    variable.offsets[channel] if placed else None,
                    printable(variable.array.text("units"))[:200] or None,
                    vector and printable(vector),
                    printable(name),
                )
            )
        if not plain:
            parts = " and ".join(map(printable, names))
            notes.append(f"'{variable.array.name}' is complex, and becomes {parts}. See --only.")
    # Components that lie out of order are plain scalars.
    for members in vectors.values():
        if tuple(c.name for c in columns if c.name in members) != members:
            columns = [replace(c, vector=None) if c.name in members else c for c in columns]
    return columns


def _without_round_off(
    columns: list[Column],
    reading: FileContents,
    options: ImportOptions,
    round_off: Collection[str],
    notes: list[str],
) -> list[Column]:
    """A component stays if a flag names it, or needs its vector whole."""
    asked = {*options.only, *options.wanted_inputs, *options.conserved, *options.bounds}
    asked |= {*options.offset, *(name for names in options.vector.values() for name in names)}
    kept = list(columns)
    for noise in (c for c in columns if c.file_name in round_off and c.name not in asked):
        siblings = [c for c in columns if c.variable == noise.variable]
        is_in_plane = len(siblings) > 1 and not is_across(reading, noise.channel)
        if noise.vector in options.divergence_free and (is_in_plane or len(siblings) == 1):
            continue
        kept = [c for c in kept if c.name != noise.name]
        if len(siblings) > 1:
            array = printable(reading.variables[noise.variable].array.name.rpartition("/")[2])
            vector = None if is_in_plane else noise.vector or array
            kept = [replace(c, vector=vector) if c.variable == noise.variable else c for c in kept]
        notes.append(
            f"'{noise.name}' is round-off beside the other components of its vector, so it is no "
            "field. To keep it, name it with the others in --only."
        )
    return kept


def _renamed(columns: list[Column], options: ImportOptions) -> list[Column]:
    if isinstance(options, PredictionOptions) and not options.fields:
        return [replace(c, name=options.renamed.get(c.name, c.name)) for c in columns]
    if not options.fields:
        return columns
    on_grid = [column for column in columns if column.in_space]
    timed = [column for column in on_grid if column.in_time]
    chosen = on_grid if len(options.fields) == len(on_grid) else timed
    if len(options.fields) != len(chosen):
        raise UsageError(
            f"--fields has {len(options.fields)} names for the {len(timed)} fields "
            f"{', '.join(column.name for column in timed)}. Give one for each."
        )
    new = dict(zip(chosen, options.fields, strict=True))
    return [replace(column, name=new.get(column, column.name)) for column in columns]


def _with_vectors(
    fields: list[Column], reading: FileContents, options: ImportOptions
) -> list[Column]:
    names, ndim = [field.name for field in fields], reading.dimensions
    vector_of: dict[str, str] = {}
    for vector in {field.vector for field in fields if field.vector}:
        places = [(f.variable, f.channel) for f in fields if f.vector == vector]
        # A vector that has lost a component, or has them out of order, is plain scalars.
        if len(places) == ndim and places == sorted(places):
            vector_of |= {field.name: vector for field in fields if field.vector == vector}
    for vector, components in options.vector.items():
        check_known("vector", components, names)
        if [name for name in names if name in components] != list(components) or len(
            components
        ) != ndim:
            raise UsageError(
                f"--vector {vector} needs {ndim} components, stored in the order of the axes. "
                "Use --only to put fields in order."
            )
        replaced = {vector, *(vector_of.get(name) for name in components)}
        vector_of = {name: own for name, own in vector_of.items() if own not in replaced}
        vector_of |= dict.fromkeys(components, vector)
    return [replace(field, vector=vector_of.get(field.name)) for field in fields]


def _model_columns(
    kept: list[Column], timed: list[Column], options: ImportOptions
) -> tuple[list[Column], list[Column]]:
    """Its fields, even without a time axis; its inputs; and whatever may be its coefficients."""
    assert options.model is not None
    names = tuple(column.name for column in kept)
    inputs = [kept[at] for at in by_name(options.model.input_names, names) if at is not None]
    places = by_name(options.model.field_names, names)
    fields = [kept[at] for at in sorted(at for at in places if at is not None)]
    if None in places:
        fields = [c for c in timed if c not in inputs] or [
            c for c in kept if c.in_space and c not in inputs
        ]
    if not fields:
        raise UsageError(f"it holds none of the fields {', '.join(options.model.field_names)}.")
    numbers = [c for c in kept if not c.in_time and not c.in_space and c not in inputs]
    return [replace(field, vector=None) for field in fields], [*inputs, *numbers]
