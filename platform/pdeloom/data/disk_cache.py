"""Record batches from a remote store, kept on this node's disk for all its workers and trials."""

import math
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

from filelock import FileLock
from xxhash import xxh3_128_hexdigest

from pdeloom.base.errors import UsageError
from pdeloom.base.home import home

_DEFAULT_MAX_GB, _BLOCK = 200, 4096
# Eviction scans every file, so it trims to this fraction of the capacity and runs rarely.
_TRIM_TO = 0.9


class DiskCache:
    """An LRU cache of files. Callers verify checksums, and a full disk is silently ignored."""

    def __init__(self, folder: Path, gigabytes: float | None = None) -> None:
        """Without `gigabytes`, it uses up to half of the free disk space."""
        self.folder, self._gigabytes = folder, gigabytes

    @classmethod
    def of_this_node(cls) -> Self | None:
        size = os.environ.get("PDELOOM_CACHE_GB")
        try:
            gigabytes = float(size) if size else None
        except ValueError:
            gigabytes = math.nan
        if gigabytes is not None and not 0 <= gigabytes < math.inf:
            raise UsageError(f"PDELOOM_CACHE_GB is '{size}'. Give a number, as 50, or 0 for none.")
        root = Path(os.environ.get("PDELOOM_CACHE") or home() / "cache").expanduser()
        # A dedicated subfolder, so that eviction never deletes the user's other files.
        return None if gigabytes == 0 else cls(root / "pdeloom-batches", gigabytes)

    def get(self, key: str) -> bytes | None:
        with suppress(OSError):
            content = (file := self._file(key)).read_bytes()
            os.utime(file)
            return content
        return None

    def put(self, contents: Mapping[str, memoryview]) -> None:
        with suppress(OSError):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            size = sum(_on_disk(content.nbytes) for content in contents.values())
            # Writing under the lock keeps the bound exact, however many processes share it.
            with FileLock(self.folder / "lock", timeout=5):
                if not self._reserve(size):
                    return
                for key, content in contents.items():
                    (file := self._file(key)).parent.mkdir(exist_ok=True)
                    file.write_bytes(content)

    def _file(self, key: str) -> Path:
        name = xxh3_128_hexdigest(key.encode())
        return self.folder / name[:2] / name[2:]

    def _reserve(self, size: int) -> bool:
        try:
            used = int((self.folder / "used").read_bytes())
        except (FileNotFoundError, ValueError):
            used = self._trimmed_to(math.inf)
        capacity = self._capacity(used)
        if size > capacity:
            return False
        if used + size > capacity:
            used = self._trimmed_to(_TRIM_TO * capacity - size)
        (self.folder / "used").write_text(str(used + size))
        return True

    def _capacity(self, used: int) -> float:
        if self._gigabytes is not None:
            return self._gigabytes * 1e9
        return min(_DEFAULT_MAX_GB * 1e9, (shutil.disk_usage(self.folder).free + used) / 2)

    def _trimmed_to(self, limit: float) -> int:
        files = sorted(
            ((f.stat(), f) for f in self.folder.glob("*/*")), key=lambda f: f[0].st_mtime
        )
        used = sum(_on_disk(status.st_size) for status, _ in files)
        for status, file in files:
            if used <= limit:
                break
            file.unlink(missing_ok=True)
            used -= _on_disk(status.st_size)
        return used


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK
