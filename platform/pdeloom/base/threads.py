"""Settings for torch's threads, which take effect only before torch is imported."""

import os


def thread_settings() -> dict[str, str]:
    # By default an idle thread spins for milliseconds. On a machine with other work to do, that
    # keeps the thread it waits for off the processor, and a step takes many times as long.
    return {"GOMP_SPINCOUNT": os.environ.get("GOMP_SPINCOUNT", "5000")}
