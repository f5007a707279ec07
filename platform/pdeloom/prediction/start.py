"""The frames that a prediction starts from, and how they are chosen."""

from dataclasses import dataclass

from jaxtyping import Float
from torch import Tensor

from pdeloom.base.errors import UsageError
from pdeloom.emulator.emulator import Emulator
from pdeloom.fields.description import Description


@dataclass(frozen=True)
class Choice:
    """Which frames of the input to take, and which of the model's sources they are."""

    source: str | None = None
    as_source: str | None = None
    split: str | None = None
    trajectory: int = 0
    # The history's first frame. Default: a dataset's first frames, and a file's last.
    start: int | None = None


@dataclass(frozen=True)
class Start:
    frames: Float[Tensor, "time field *grid"]
    # The model's source whose weights and statistics apply.
    source: str
    # What the frames are. Its start_time is the time of the last of them.
    description: Description


def check_trajectory(choice: Choice, count: int, holder: str) -> None:
    if choice.trajectory >= count:
        way_out = f"Choose from 0 to {count - 1}." if count else "Choose another with --split."
        raise UsageError(f"{holder} has no trajectory {choice.trajectory}. {way_out}")


def first_frame(emulator: Emulator, length: int, start: int | None) -> int:
    latest = length - emulator.history
    if latest < 0:
        raise UsageError(
            f"the history has {length} frames, and the model reads {emulator.history}. Give it "
            "at least that many."
        )
    if start is not None and start > latest:
        raise UsageError(
            f"--start {start} leaves too few of the {length} frames for a history of "
            f"{emulator.history}. Choose {latest} or less."
        )
    return latest if start is None else start


def timed(given: Description, first: int, emulator: Emulator) -> Description:
    return given.replace(start_time=given.start_time + (first + emulator.history - 1) * given.dt)
