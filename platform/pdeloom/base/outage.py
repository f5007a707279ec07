"""Waiting for a store that is down: saying so, and giving up when the user has had enough."""

import errno
import threading
import time
from collections.abc import Callable

from pdeloom.base.progress import console

PATIENCE_SECONDS = 600
_SILENT_SECONDS, _REMINDER_SECONDS = 5, 60


def is_passing_status(status: object) -> bool:
    """Of HTTP. What a server has not implemented, it will not have a moment later."""
    return isinstance(status, int) and (status in (408, 429, 500, 502, 503, 504) or status > 510)


class Outage:
    """Shared by all of a process's calls, so that a batch of them gives one message."""

    def __init__(self) -> None:
        # A worker, whose output nobody reads, tells its driver instead.
        self.say: Callable[[str], None] = console.print
        self.abandoned = threading.Event()
        self._told: float | None = None

    def pause(self, store: str, began: float, cause: str) -> float:
        """How long to wait before a call is made again. Raises once patience is at an end."""
        now = time.monotonic()
        waited = now - began
        if waited > PATIENCE_SECONDS or self.abandoned.is_set():
            raise OSError(errno.EIO, f"{store} has not answered for {waited:.0f} s ({cause})")
        if waited > _SILENT_SECONDS and (
            self._told is None or now - self._told > _REMINDER_SECONDS
        ):
            self._told = now
            self.say(
                f"{store} has not answered for {waited:.0f} s ({cause}). Waiting up to "
                f"{PATIENCE_SECONDS} s for it."
            )
        return min(0.25 + waited, 2)

    def is_over(self, store: str) -> None:
        if self._told is not None:
            self._told = None
            self.say(f"{store} answers again.")


outage = Outage()
