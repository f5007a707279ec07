"""The failures that are reported as a message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class UsageError(ValueError):
    """A mistake that the user can mend. The message names the thing, the cause and the way out."""


class RunError(RuntimeError):
    """Work that started and could not finish. The message says what was kept."""


class DivergedError(RunError):
    """Training reached a non-finite loss, which resuming would only reach again."""


class BlowUpError(RunError):
    """A rollout left the range in which its frames could mean anything.

    Attributes:
        last_sound_step: The number of steps before the first blow-up.
        blown_up: From `rollout`, the positions in the batch of all that blew up.
        rollouts: From `rollout`, its result, with NaN from each blow-up on. It ends where the last
            rollout blew up, and is None if that was at the first step.
    """

    def __init__(self, message: str, last_sound_step: int = 0) -> None:
        super().__init__(message)
        self.last_sound_step = last_sound_step
        self.blown_up: list[int] = []
        self.rollouts: Any = None


class TrustWarning(UserWarning):
    """A prediction goes beyond what its model was trained or validated on."""


class OutOfMemoryError(RunError):
    """The work does not fit in memory, and would not on another attempt."""


class StoppedError(RunError):
    """The user asked a run to stop, and it saved first."""


def lacks_memory(error: BaseException) -> bool:
    """Python, torch's allocators and Ray each have their own way to say so."""
    signs = ("out of memory", "can't allocate memory", "outofmemoryerror", "low on memory")
    return isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in signs)


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or all of them when none is near."""
    known = sorted(choices)
    if close := get_close_matches(word, known, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(known)}."
