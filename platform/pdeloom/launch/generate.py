"""Generating a dataset with one Ray task per shard."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

from pdeloom.base.errors import RunError, UsageError
from pdeloom.base.storage import Location
from pdeloom.data.dataset import Dataset
from pdeloom.data.generation import generate
from pdeloom.data.recipe import Recipe
from pdeloom.data.shard_task import Receipt, ShardTask
from pdeloom.launch.cluster import ray_session


def generate_on_ray(
    recipe: Recipe,
    uri: str | os.PathLike[str] | Location,
    workers: int | None = None,
    overwrite: bool = False,
) -> Dataset:
    """`generate`, with at most `workers` shards under way at once; None sets no limit.

    Ray starts only if there is a shard left to solve.
    """
    if workers is not None and workers < 1:
        raise UsageError(f"--workers is {workers}. Give 1 or more, or leave it out to use all.")
    return generate(recipe, uri, overwrite, partial(_run_on_ray, workers=workers))


def _run_on_ray(tasks: Sequence[ShardTask], workers: int | None) -> Iterator[Receipt]:
    with ray_session():
        import ray

        # Without max_calls, Ray starts a new process, and CUDA in it, for every GPU task.
        gpus = 1 if ray.cluster_resources().get("GPU") else 0
        solve = ray.remote(num_cpus=1, num_gpus=gpus, max_calls=0)(_solve)
        waiting = iter(tasks)
        running = [solve.remote(task) for task in islice(waiting, workers)]
        try:
            while running:
                (ready,), running = ray.wait(running)
                receipt = ray.get(ready)
                running += [solve.remote(task) for task in islice(waiting, 1)]
                yield receipt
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


def _solve(task: ShardTask) -> Receipt:
    return task.solve()
