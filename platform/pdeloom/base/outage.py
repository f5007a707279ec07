"""Retry timing, user messages and the time limit for a storage outage."""

import errno
import threading
import time
from collections.abc import Callable

from pdeloom.base.progress import console

PATIENCE_SECONDS = 600
_SILENT_SECONDS, _REMINDER_SECONDS = 5, 60


def is_transient_status(status: object) -> bool:
    """Whether an HTTP status is transient. "Not implemented" and its like are permanent."""
    return isinstance(status, int) and (status in (408, 429, 500, 502, 503, 504) or status > 510)


class Outage:
    """Outage state shared by the whole process, so that parallel requests print one message."""

    def __init__(self) -> None:
        # Workers replace this to report to the driver, since their own output is not shown.
        self.say: Callable[[str], None] = console.print
        self.abandoned = threading.Event()
        self._reported_at: float | None = None

    def pause(self, store: str, began: float, cause: str) -> float:
        """Seconds to wait before the next retry. Raises OSError once the time limit has passed."""
        now = time.monotonic()
        waited = now - began
        if waited > PATIENCE_SECONDS or self.abandoned.is_set():
            raise OSError(errno.EIO, f"{store} has not answered for {waited:.0f} s ({cause})")
        if waited > _SILENT_SECONDS and (
            self._reported_at is None or now - self._reported_at > _REMINDER_SECONDS
        ):
            self._reported_at = now
            self.say(
                f"{store} has not answered for {waited:.0f} s ({cause}). Waiting up to "
                f"{PATIENCE_SECONDS} s for it."
            )
        return min(0.25 + waited, 2)

    def is_over(self, store: str) -> None:
        if self._reported_at is not None:
            self._reported_at = None
            self.say(f"{store} answers again.")


outage = Outage()
