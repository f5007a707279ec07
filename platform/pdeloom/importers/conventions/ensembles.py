"""Forecasts and ensembles: each start and each member is a trajectory, along its lead time."""

from dataclasses import replace

from pdeloom.fields.clock import converted
from pdeloom.importers.arrays import Array, Container
from pdeloom.importers.conventions.editing import at, renamed, stacked, with_arrays
from pdeloom.importers.conventions.roles import coordinate_role, data_in, line_of, roles_in
from pdeloom.importers.options import ImportOptions, PredictionOptions
from pdeloom.importers.times.dates import clock_of, on_clock, units_of


def as_trajectories(file: Container, options: ImportOptions) -> Container:
    main = max(data_in(file, options), key=lambda a: (len(a.dims), a.size), default=None)
    if main is None or options.axes or (isinstance(options, PredictionOptions) and options.roles):
        return file
    roles, lengths = roles_in(file, options), dict(zip(main.dims, main.shape, strict=True))
    lines = [line for dim in main.dims if (line := line_of(file, dim))]
    dates = [line for line in lines if " since " in line.text("units")]
    lead = next((a for a in lines if a not in dates and clock_of(a.text("units"))), None)
    samples = {dim: length for dim, length in lengths.items() if roles[dim] == "sample"}
    if lead and len(dates) == 1 and lead.size == 1:
        file = with_arrays(file, [at(a, lead.name, 0) for a in _along(file, lead.name)])
    elif lead and len(dates) == 1:
        samples = {dates[0].name: dates[0].size} | samples
        return _merged(_along_lead_time(file, dates[0], lead), samples, {lead.name: "time"})
    return _merged(file, samples, {}) if len(samples) > 1 else file


def _along(file: Container, *dims: str) -> list[Array]:
    return [array for array in file.arrays.values() if {*dims} & {*array.dims}]


def _along_lead_time(file: Container, start: Array, lead: Array) -> Container:
    """With the valid times as the only times."""
    own, span = (
        clock_of(start.text("units"), start.text("calendar") or "standard"),
        clock_of(lead.text("units")),
    )
    if own is None or span is None:
        return file
    hours = own.replace(unit="hours")
    leads = lead.whole() * converted(1, span, hours)
    valid = on_clock(start.whole().astype(float), own, hours)[:, None] + leads
    attrs = {"units": units_of(hours), "calendar": hours.calendar}
    times = replace(Array.of("valid_time", valid), dims=(start.name, lead.name), attrs=attrs)
    alike = [a for a in _along(file, *times.dims) if {*a.dims} <= {*times.dims}]
    others = [array for array in alike if coordinate_role(array) == "time"]
    return with_arrays(
        replace(file, arrays={k: a for k, a in file.arrays.items() if a not in (*others, lead)}),
        [replace(times, is_coordinate=True)],
        f"Each forecast, one for each '{start.name}', is a trajectory along '{lead.name}'.",
    )


def _merged(file: Container, samples: dict[str, int], names: dict[str, str]) -> Container:
    arrays = {}
    for name, array in file.arrays.items():
        if name in samples:
            continue
        merged = stacked(array, samples, "sample") if samples.keys() & {*array.dims} else array
        arrays[name] = renamed(merged, names)
    return replace(file, arrays=arrays)
