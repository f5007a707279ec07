"""Times as the CF conventions write them: a unit, perhaps since a date in some calendar."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import numpy as np

from pdeloom.base.errors import UsageError
from pdeloom.fields.clock import SECONDS_IN, Clock, converted

_SHORT = {
    "nanoseconds": "ns",
    "microseconds": "us µs",
    "milliseconds": "ms msec msecs",
    "seconds": "s sec secs",
    "minutes": "min mins",
    "hours": "h hr hrs",
    "days": "d",
    "months": "",
    "years": "yr yrs",
}
_UNITS = {
    word: unit for unit, short in _SHORT.items() for word in (unit, unit[:-1], *short.split())
}
_CALENDARS = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
_MID_MONTH, _LONGEST_MONTH = 0.5, 31


def clock_of(units: str, calendar: str = "standard") -> Clock | None:
    """None if the text names no unit of time."""
    word, _, origin = units.partition(" since ")
    if (unit := _UNITS.get(word.strip().lower())) is None:
        return None
    kind = _CALENDARS.get(calendar.lower(), calendar.lower())
    return Clock(unit=unit, origin=origin.strip() or None, calendar=kind)


def units_of(clock: Clock) -> str:
    return f"{clock.unit} since {clock.origin}" if clock.origin else clock.unit


def on_clock(times: np.ndarray, have: Clock | None, want: Clock | None) -> np.ndarray:
    """The same moments in another unit and from another date."""
    if have is None or want is None or have == want:
        return times
    shift = 0.0
    if have.origin and want.origin:
        if len({c.calendar.replace("proleptic_gregorian", "standard") for c in (have, want)}) > 1:
            raise UsageError(
                f"its calendar is {have.calendar}, and that of the other files {want.calendar}. "
                "Import them separately."
            )
        if have.unit == "months" and want.unit != "months":
            return _from_months(times, have, want)
        with _of_dates(have):
            shift = _seconds(_dates(0, have), want.replace(calendar=have.calendar))
    return times * converted(1, have, want) + float(shift) / SECONDS_IN[want.unit]


def is_monthly(times: np.ndarray, clock: Clock | None) -> bool:
    """Whether these lie whole calendar months apart, in steps that are therefore uneven."""
    if clock is None or not clock.origin or clock.unit in ("months", "years"):
        return False
    distinct = np.unique(times[np.isfinite(times)])
    days = np.diff(distinct) * SECONDS_IN[clock.unit] / 86400
    if not len(days) or days.min() < 27.9 or np.ptp(days) < 0.25:
        return False
    into = [date.day for date in _dates(distinct, clock)]
    return max(into) - min(into) <= 3


def month_clock(times: np.ndarray, clock: Clock) -> tuple[Clock, float]:
    """From the first of the earliest month; and how far into their months the times lie."""
    dates = _dates(np.unique(times), clock)
    into = np.array([(date - _first_of(date)) / timedelta(1) for date in dates])
    lengths = np.array([date.daysinmonth for date in dates])
    share = _MID_MONTH if np.allclose(into, lengths / 2, 0, 0.01) else into.max() / _LONGEST_MONTH
    origin = f"{dates[0].year:04d}-{dates[0].month:02d}-01"
    return Clock(unit="months", origin=origin, calendar=clock.calendar), float(share)


def whole_months(times: np.ndarray, have: Clock, months: Clock) -> np.ndarray:
    first = _dates(0, months)
    counts = [
        12 * (d.year - first.year) + d.month - first.month for d in _dates(times.ravel(), have)
    ]
    return np.reshape(counts, times.shape).astype(float)


def format_time(time: float, clock: Clock | None) -> str:
    if clock is None or not clock.origin:
        # Times in seconds since 1970 differ only in their last digits.
        return f"{time:.0f}" if abs(time) >= 1e5 else f"{time:g}"
    days = clock.replace(unit="days")
    date = _dates(on_clock(np.array([time]), clock, days), days)[0] + timedelta(seconds=0.5)
    return str(date.strftime("%Y-%m-%d %H:%M:%S")).removesuffix(":00").removesuffix(" 00:00")


def _from_months(times: np.ndarray, months: Clock, want: Clock) -> np.ndarray:
    first, dates = _dates(0, months), []
    for time in times.ravel().tolist():
        whole, share = divmod(round(time, 9), 1)
        years, month = divmod(first.month - 1 + int(whole), 12)
        start = _first_of(first).replace(year=first.year + years, month=month + 1)
        days = share * (start.daysinmonth if share == _MID_MONTH else _LONGEST_MONTH)
        # The 31st is the last day of a shorter month.
        days -= max(0, int(days + 1e-6) + 1 - start.daysinmonth)
        dates.append(start + timedelta(seconds=round(86400 * days)) + (first - _first_of(first)))
    seconds = _seconds(dates, want.replace(calendar=months.calendar))
    return np.reshape(seconds, times.shape) / SECONDS_IN[want.unit]


# cftime is imported late, since a prediction from a plain array must not need it.
def _seconds(dates: Any, clock: Clock) -> Any:
    import cftime

    return cftime.date2num(dates, f"seconds since {clock.origin}", clock.calendar)


def _dates(times: Any, clock: Clock) -> Any:
    import cftime

    with _of_dates(clock):
        seconds = np.multiply(times, SECONDS_IN[clock.unit])
        return cftime.num2date(seconds, f"seconds since {clock.origin}", clock.calendar)


def _first_of(date: Any) -> Any:
    return date.replace(day=1, hour=0, minute=0, second=0, microsecond=0)


@contextmanager
def _of_dates(clock: Clock) -> Iterator[None]:
    try:
        yield
    except (ValueError, OverflowError, TypeError) as error:
        raise UsageError(
            f"its times, in '{units_of(clock)}' and the calendar '{clock.calendar}', are no dates "
            f"({error}). Write their units as in 'hours since 2020-01-31'."
        ) from None
