"""Settings for torch's threads, which take effect only before torch is imported."""

# By default an idle thread spins for milliseconds. On a machine with other work to do, that keeps
# the thread it waits for off the processor, and a step takes many times as long.
BRIEF_SPINNING = {"GOMP_SPINCOUNT": "5000"}
