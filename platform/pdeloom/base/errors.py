"""The failures that are reported as a message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class UsageError(ValueError):
    """Bad input or settings. The message says what is wrong and how to fix it."""


class RunError(RuntimeError):
    """Work that started and could not finish. The message says what was kept."""


class DivergedError(RunError):
    """Training reached a non-finite loss, which resuming would only reach again."""


class BlowUpError(RunError):
    """A rollout diverged: its values became non-finite or grew far beyond the training range.

    Args:
        message: The text of the error.
        last_sound_step: The number of steps before the first blow-up. Also an attribute.

    Attributes:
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
    """A prediction is out of distribution: outside what the model was trained or validated on."""


class OutOfMemoryError(RunError):
    """The work does not fit in memory, and would not on another attempt."""


class StoppedError(RunError):
    """The user interrupted a run, and it saved a checkpoint before stopping."""


def is_out_of_memory(error: BaseException) -> bool:
    """Whether this is an out-of-memory error from Python, torch's allocators or Ray."""
    signs = ("out of memory", "can't allocate memory", "outofmemoryerror", "low on memory")
    return isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in signs)


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or all of them when none is near."""
    known = sorted(choices)
    if close := get_close_matches(word, known, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(known)}."
