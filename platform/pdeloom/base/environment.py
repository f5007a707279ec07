"""Undoing the environment variables that are set to configure Ray, MLflow and DeepSpeed."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def restored_environment() -> Iterator[None]:
    """Restore on exit only the variables that changed, as other threads may be reading the rest."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            os.environ.pop(name, None)
        os.environ.update({k: v for k, v in before.items() if os.environ.get(k) != v})
