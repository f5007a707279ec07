"""Generating a dataset with one Ray task per shard."""

import math
import os
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

from pdeloom.base.errors import RunError, UsageError
from pdeloom.base.storage import Location
from pdeloom.data.dataset import Dataset
from pdeloom.data.generation import generate
from pdeloom.data.recipe import Recipe
from pdeloom.data.shard_task import ShardRecord, ShardTask
from pdeloom.launch.capacity import WorkerRequest
from pdeloom.launch.cluster import ray_session

# A GPU worker exits after each task to free its memory. Grouping shards amortises the restart.
_TASKS_PER_GPU = 4


def generate_on_ray(
    recipe: Recipe,
    uri: str | os.PathLike[str] | Location,
    workers: int | None = None,
    overwrite: bool = False,
    device: str = "auto",
) -> Dataset:
    """`generate`, with at most `workers` shards under way at once; None sets no limit.

    Ray starts only if there is a shard left to solve.
    """
    if workers is not None and workers < 1:
        raise UsageError(f"--workers is {workers}. Give 1 or more, or leave it out to use all.")
    return generate(recipe, uri, overwrite, partial(_run_on_ray, workers=workers, device=device))


def _run_on_ray(
    tasks: Sequence[ShardTask], workers: int | None, device: str
) -> Iterator[ShardRecord]:
    with ray_session():
        import ray

        from pdeloom.launch.nodes import await_workers, list_nodes

        given = await_workers(WorkerRequest(device))
        gpus = int(given.gpu)
        size = math.ceil(len(tasks) / (_TASKS_PER_GPU * given.room(list_nodes()))) if gpus else 1
        solve = ray.remote(num_cpus=1, num_gpus=gpus, max_calls=gpus)(_solve)
        device = "cuda" if gpus else "cpu"
        waiting = (tasks[first : first + size] for first in range(0, len(tasks), size))
        running = [solve.remote(some, device) for some in islice(waiting, workers)]
        try:
            while running:
                (ready,), running = ray.wait(running)
                receipts = ray.get(ready)
                running += [solve.remote(some, device) for some in islice(waiting, 1)]
                yield from receipts
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", None)
            if isinstance(cause, UsageError | RunError | OSError):
                raise cause from None
            raise RunError(
                f"A worker failed: {error}\nFinished shards are kept in {tasks[0].root}. "
                "Run the same command again to continue."
            ) from None
        finally:
            for reference in running:
                ray.cancel(reference, force=True)


def _solve(tasks: Sequence[ShardTask], device: str) -> list[ShardRecord]:
    return [task.solve(device) for task in tasks]
