"""Waiting for a store that is down: saying so, and giving up when the user has had enough."""

import threading
import time
from collections.abc import Callable

from pdeloom.base.progress import console

PATIENCE_SECONDS = 600
_SILENT_SECONDS, _REMINDER_SECONDS = 5, 60


class Outage:
    """Shared by all of a process's calls, so that a batch of them gives one message."""

    def __init__(self) -> None:
        # A worker, whose output nobody reads, tells its driver instead.
        self.say: Callable[[str], None] = console.print
        self.abandoned = threading.Event()
        self._told: float | None = None

    def goes_on(self, waited: float, cause: str) -> None:
        now = time.monotonic()
        if waited > _SILENT_SECONDS and (
            self._told is None or now - self._told > _REMINDER_SECONDS
        ):
            self._told = now
            self.say(
                f"S3 has not answered for {waited:.0f} s ({cause}). Waiting up to "
                f"{PATIENCE_SECONDS} s for it."
            )

    def is_over(self) -> None:
        if self._told is not None:
            self._told = None
            self.say("S3 answers again.")


outage = Outage()
