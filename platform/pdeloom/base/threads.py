"""Settings for torch's threads, which take effect only before torch is imported."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


def thread_settings() -> dict[str, str]:
    # By default an idle thread spins for milliseconds. On a machine with other work to do, that
    # keeps the thread it waits for off the processor, and a step takes many times as long.
    return {"GOMP_SPINCOUNT": os.environ.get("GOMP_SPINCOUNT", "5000")}


@contextmanager
def one_thread() -> Iterator[None]:
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
