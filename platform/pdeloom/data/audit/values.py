"""Values that no simulation should produce: non-finite, absurdly large or never changing."""

from collections.abc import Iterator, Sequence

import numpy as np

from pdeloom.data.audit.findings import EXAMPLES, Finding, counted, examples
from pdeloom.data.statistics import CHANGE, MAXIMUM, MINIMUM

# A value is absurd at this many times its field's usual peak.
_ABSURD = 1e4
# NetCDF's mark for a missing value, and other stand-ins for infinity, lie above this.
_FILL = 9e36


def value_findings(names: Sequence[str], summaries: Sequence[np.ndarray]) -> Iterator[Finding]:
    frames = np.concatenate([summary[..., [MINIMUM, MAXIMUM, CHANGE]] for summary in summaries])
    starts = np.cumsum([0, *map(len, summaries)])[:-1]
    finite = np.isfinite(frames[..., :2]).all(-1)
    peaks = np.where(finite, np.abs(frames[..., :2]).max(-1), 0)
    frozen = np.add.reduceat(frames[..., 2], starts) == 0
    for field, name in enumerate(names):
        if places := _first_frames(~finite[:, field], starts):
            shown = [f"trajectory {n}, frame {t}" for n, t in places[:EXAMPLES]]
            message = f"'{name}' is not finite in {counted(len(places))}: "
            yield Finding("non_finite", f"{message}{examples(shown, len(places))}.")
        yield from _absurd(name, peaks[:, field], starts)
        low, high = frames[:, field, 0].min(), frames[:, field, 1].max()
        if low == high:
            yield Finding("constant", f"'{name}' is constant: {low:g} everywhere, at all times.")
        elif frozen[:, field].all():
            yield Finding("constant", f"'{name}' is constant in time, in every trajectory.")
    if 0 < len(still := np.flatnonzero(frozen.all(1))) < len(starts):
        shown = [f"trajectory {trajectory}" for trajectory in still[:EXAMPLES]]
        message = f"Nothing changes with time in {counted(len(still))}: "
        yield Finding("constant", f"{message}{examples(shown, len(still))}.")


def _absurd(name: str, peaks: np.ndarray, starts: np.ndarray) -> Iterator[Finding]:
    # Neither a field that decays from its start nor one that grows and levels off is absurd.
    usual = [
        max(one[:2].min(), np.sort(one)[(len(one) - 1) * 3 // 4])
        for one in np.split(peaks, starts[1:])
    ]
    if not (positive := sorted(peak for peak in usual if peak > 0)):
        return
    reference = positive[(len(positive) - 1) // 2]
    if places := _first_frames(peaks > min(_ABSURD * reference, _FILL), starts):
        shown = [
            f"{peaks[starts[n] + t]:.3g} in trajectory {n}, frame {t}" for n, t in places[:EXAMPLES]
        ]
        yield Finding(
            "absurd",
            f"'{name}' usually peaks near {reference:.3g}, and has absurd values in "
            f"{counted(len(places))}: {examples(shown, len(places))}. Suspect a run that blew "
            "up, or a fill value.",
        )


def _first_frames(flagged: np.ndarray, starts: np.ndarray) -> list[tuple[int, int]]:
    """Each trajectory that has a flagged frame, with the first such frame."""
    rows = np.flatnonzero(flagged)
    trajectories, first = np.unique(np.searchsorted(starts, rows, "right") - 1, return_index=True)
    return list(
        zip(trajectories.tolist(), (rows[first] - starts[trajectories]).tolist(), strict=True)
    )
