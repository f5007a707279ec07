"""A history from a file, matched to the model: what the file leaves open is the model's."""

from collections.abc import Callable
from contextlib import ExitStack

import numpy as np
import torch

from pdeloom.base.errors import UsageError
from pdeloom.base.storage import Location
from pdeloom.data.manifest import Clip
from pdeloom.emulator.emulator import Emulator
from pdeloom.emulator.matching import describe_input, differences
from pdeloom.fields.description import Description
from pdeloom.importers.arrays import Array, Container
from pdeloom.importers.containers.opening import open_container
from pdeloom.importers.formats.recognise import recognise
from pdeloom.importers.inputs import Inputs
from pdeloom.importers.options import ImportOptions
from pdeloom.prediction.start import Choice, Start, check_trajectory, first_frame, timed

# The flags that say nothing about an array's axes or coordinates.
_BARE_FLAGS = {"key", "dt", "start_time"}
_USUAL_NAMES = ("history", "prediction")


def from_file(
    emulator: Emulator,
    origin: Location,
    choice: Choice,
    options: ImportOptions,
    say: Callable[[str], None],
) -> Start:
    known = emulator.known(choice.as_source or choice.source).description
    try:
        with ExitStack() as stack:
            file = open_container(origin, stack)
            if (array := _bare_array(file, options)) is not None:
                options = _with_times(file, options, array)
                return _from_array(emulator, array, known, choice, options)
            return _from_described(emulator, file, known, choice, options, say)
    except UsageError as error:
        raise UsageError(f"{origin}: {str(error).removeprefix('the arrays: ')}") from None


def _bare_array(file: Container, options: ImportOptions) -> Array | None:
    """A NumPy array of which nothing says what its axes are, so they are the model's."""
    if file.kind != "numpy" or not options.model_fields_set <= _BARE_FLAGS:
        return None
    names = options.key or [name for name in _USUAL_NAMES if name in file][:1] or list(file.arrays)
    return file[names[0]] if len(names) == 1 else None


def _with_times(file: Container, options: ImportOptions, array: Array) -> ImportOptions:
    """The options, with what they leave open taken from times beside the array."""
    times = next((file[name] for name in ("time", "t") if name in file), None)
    if times is None or times.shape != array.shape[:1] or not times.size:
        return options
    at = times.whole()
    step = float(np.median(np.diff(at))) if len(at) > 1 else 0.0
    start = float(at[0]) if options.start_time is None else options.start_time
    return options.replace(dt=options.dt or (step if step > 0 else None), start_time=start)


def _from_array(
    emulator: Emulator, array: Array, known: Description, choice: Choice, options: ImportOptions
) -> Start:
    if len(array.shape) != 2 + known.grid.ndim:
        axes = ", ".join("xy"[: known.grid.ndim])
        raise UsageError(
            f"the history has shape {list(array.shape)}, but '{known.name}' takes [time, field, "
            f"{axes}] = {[emulator.history, *known.frame_shape]}. Reshape it, or name its axes "
            "with --axes."
        )
    check_trajectory(choice, 1, "it")
    first = first_frame(emulator, array.shape[0], choice.start)
    values = array.read(slice(first, first + emulator.history))
    frames = torch.from_numpy(np.array(values, np.complex64 if values.dtype.kind == "c" else "f4"))
    given = describe_input(frames, known, emulator.history, emulator.model.any_resolution)
    start_time = given.start_time if options.start_time is None else options.start_time
    given = given.replace(dt=options.dt or given.dt, start_time=start_time)
    _check_meaning(given, known, choice)
    return Start(frames, known.name, timed(given, first, emulator))


def _from_described(
    emulator: Emulator,
    file: Container,
    known: Description,
    choice: Choice,
    options: ImportOptions,
    say: Callable[[str], None],
) -> Start:
    reading = recognise(file, options)[0]
    with Inputs([file], options) as inputs:
        check_trajectory(choice, len(inputs), "it")
        if len(inputs) > 1:
            say(f"Taking trajectory {choice.trajectory} of {len(inputs)}. See --trajectory.")
        first = first_frame(emulator, inputs.lengths[choice.trajectory], choice.start)
        values = inputs.read(Clip(choice.trajectory, first, first + emulator.history))
    frames, stated = torch.from_numpy(np.array(values)), inputs.description
    given = describe_input(frames, known, emulator.history, emulator.model.any_resolution)
    if set(stated.field_names) == set(known.field_names):
        stated_fields = [stated.fields[stated.field_names.index(n)] for n in known.field_names]
        frames = frames[:, [stated.fields.index(field) for field in stated_fields]]
    else:
        stated_fields = list(stated.fields)
        say(f"Taking {', '.join(stated.field_names)} as {', '.join(known.field_names)}.")
    # Where the file is silent, the importer's defaults must not contradict the model.
    if options.dt or reading.dt or reading.times is not None:
        given = given.replace(dt=stated.dt, start_time=stated.start_time)
    elif options.start_time is not None:
        given = given.replace(start_time=options.start_time)
    if options.domain or reading.domain or reading.coordinates:
        pairs = zip(given.fields, stated_fields, strict=True)
        given = given.replace(
            grid=stated.grid.replace(boundary=known.grid.boundary),
            fields=[ours.replace(offset=theirs.offset) for ours, theirs in pairs]
            if len({field.offset for field in known.fields}) == 1
            else given.fields,
        )
    shared = {k: v for k, v in stated.coefficients.items() if k in known.coefficients}
    given = given.replace(coefficients=known.coefficients | shared)
    _check_meaning(given, known, choice)
    return Start(frames, known.name, timed(given, first, emulator))


def _check_meaning(given: Description, known: Description, choice: Choice) -> None:
    if choice.as_source is None and (found := differences(given, known)):
        raise UsageError(
            f"these frames are not the model's '{known.name}': they have {'; '.join(found)}. To "
            f"use them all the same, pass --as-source {known.name}."
        )
