"""Progress on stderr: a live bar on a terminal or in a notebook, plain lines in a log."""

import time
from datetime import timedelta
from importlib.util import find_spec
from types import TracebackType
from typing import Self

from rich import progress
from rich.console import Console

# Markup is off because users' names and paths are printed, and must stay text.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

_SECONDS_BETWEEN_LINES = 10


class Progress:
    """`with Progress("solving", total) as bar: bar.update(done, note)`."""

    def __init__(self, title: str, total: int, done: int = 0) -> None:
        self._title, self._total = title, total
        # In a notebook, rich draws a live bar only with ipywidgets.
        self._is_live = bool(find_spec("ipywidgets")) if console.is_jupyter else console.is_terminal
        self._first = (time.monotonic(), done)
        self._last_line = time.monotonic() - _SECONDS_BETWEEN_LINES / 2
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=24),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.fields[note]}", markup=False),
            console=console,
            disable=not self._is_live,
            refresh_per_second=4,
        )
        self._task = self._bar.add_task(title, total=total, completed=done, note="")

    def __enter__(self) -> Self:
        if self._is_live:
            self._bar.start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._is_live:
            self._bar.stop()

    def start_from(self, done: int) -> None:
        """Restart the time estimate from `done`, after start-up or a rollback to a checkpoint."""
        self._first = (time.monotonic(), done)
        self._bar.update(self._task, completed=done)

    def update(self, done: int, note: str = "") -> None:
        now = time.monotonic()
        started, done_at_start = self._first
        if done_at_start < done < self._total and now - started > 1:
            left = (now - started) * (self._total - done) / (done - done_at_start)
            note = f"{note}  {timedelta(seconds=round(left))} left".strip()
        if self._is_live:
            self._bar.update(self._task, completed=done, note=note)
        elif done == self._total or now - self._last_line >= _SECONDS_BETWEEN_LINES:
            self._last_line = now
            console.print(f"{self._title} {done}/{self._total}  {note}".rstrip())
