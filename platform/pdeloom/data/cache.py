"""A least-recently-used cache of arrays, bounded in bytes."""

from collections import OrderedDict
from collections.abc import Hashable
from threading import Lock

import numpy as np

from pdeloom.data.disk_cache import DiskCache

DEFAULT_MEGABYTES = 1024


class Cache:
    def __init__(self, megabytes: float = DEFAULT_MEGABYTES, disk: DiskCache | None = None) -> None:
        """`disk` is an optional second level, used by readers of remote data."""
        self.capacity, self.disk = int(megabytes * 2**20), disk
        self.size = 0
        self._arrays: OrderedDict[Hashable, np.ndarray] = OrderedDict()
        self._lock = Lock()

    def get(self, key: Hashable) -> np.ndarray | None:
        with self._lock:
            if key in self._arrays:
                self._arrays.move_to_end(key)
            return self._arrays.get(key)

    def put(self, key: Hashable, array: np.ndarray) -> None:
        if array.nbytes > self.capacity:
            return
        # Copy, so that a view does not keep its larger base buffer alive.
        array = array.copy()
        with self._lock:
            if key in self._arrays:
                return
            self._arrays[key] = array
            self.size += array.nbytes
            while self.size > self.capacity:
                self.size -= self._arrays.popitem(last=False)[1].nbytes
