"""Writing a large local file past the page cache, on a thread of its own.

Filling the cache with pages that nobody will read costs CPU time, and evicts the file that is being
imported.
"""

import mmap
import os
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import IO, Any

_BUFFER_BYTES = 4 << 20


class _Buffers:
    """Fills one page-aligned buffer while the other is being written."""

    closed = False

    def __init__(self, descriptor: int, thread: Executor) -> None:
        self._descriptor, self._thread = descriptor, thread
        self._front, self._back = (memoryview(mmap.mmap(-1, _BUFFER_BYTES)) for _ in range(2))
        self._pending: Future[None] = thread.submit(_set_direct, descriptor, True)
        self._position = 0

    def tell(self) -> int:
        return self._position

    def write(self, content: Any) -> None:
        rest = memoryview(content).cast("B")
        while rest:
            used = self._position % _BUFFER_BYTES
            count = min(len(rest), _BUFFER_BYTES - used)
            self._front[used : used + count] = rest[:count]
            self._position, rest = self._position + count, rest[count:]
            if used + count == _BUFFER_BYTES:
                self._pending.result()
                self._pending = self._thread.submit(self._send, self._front)
                self._front, self._back = self._back, self._front

    def finish(self) -> None:
        self._pending.result()
        # A direct write is a whole number of sectors, which the last piece is not.
        _set_direct(self._descriptor, False)
        self._send(self._front[: self._position % _BUFFER_BYTES])

    def _send(self, content: memoryview) -> None:
        while content:
            content = content[os.write(self._descriptor, content) :]


@contextmanager
def uncached(file: IO[bytes]) -> Iterator[Any]:
    """A sink for an empty local file, which is written plainly where direct writes do not exist."""
    with ThreadPoolExecutor(1) as thread:
        yield (buffers := _Buffers(file.fileno(), thread))
        buffers.finish()


def _set_direct(descriptor: int, direct: bool) -> None:
    if flag := getattr(os, "O_DIRECT", 0):
        import fcntl

        flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
        with suppress(OSError):  # the file system has no direct writes
            fcntl.fcntl(descriptor, fcntl.F_SETFL, flags | flag if direct else flags & ~flag)
