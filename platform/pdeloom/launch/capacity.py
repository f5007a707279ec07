"""How many workers a run gets, and what each is given."""

import math
from typing import NamedTuple

import ray

from pdeloom.base.errors import UsageError
from pdeloom.training.config import TrainConfig

# These models are small: more processes than this, or more threads in one, gain little on CPUs.
_USUAL_CPU_WORKERS, _USUAL_THREADS = 4, 8


class Allocation(NamedTuple):
    workers: int
    cpus: float
    gpu: bool


def node_resources() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def room_for_workers(nodes: list[dict[str, float]], cpus: float, gpu: bool) -> int:
    return sum(
        int(min(node.get("CPU", 0) // cpus, node.get("GPU", 0) if gpu else math.inf))
        for node in nodes
    )


def allocate(config: TrainConfig, nodes: list[dict[str, float]]) -> Allocation:
    """Refuses more workers than the nodes hold, unless the config waits for the cluster to grow."""
    gpu = config.device == "cuda" or (config.device == "auto" and any(n.get("GPU") for n in nodes))
    least = 1.0 if config.cpus_per_worker == "auto" else config.cpus_per_worker

    def room(cpus: float) -> int:
        return room_for_workers(nodes, cpus, gpu)

    fitting = [count for count in config.worker_counts() if count <= room(least)]
    if config.workers != "auto":
        workers = config.workers
    else:
        most = math.inf if gpu else max(_USUAL_CPU_WORKERS, len(nodes))
        workers = max((count for count in fitting if count <= most), default=1)
    if workers not in fitting and not config.wait_for_workers:
        each = f"{least:g} CPU{' and a GPU' if gpu else ''}"
        raise UsageError(
            f"{workers} workers were asked for, each with {each}, but the cluster holds "
            f"{room(least)}. Use {f'--workers {fitting[-1]}' if fitting else 'a larger cluster'}, "
            "or if it scales up by itself, set wait_for_workers to the seconds that may take."
        )
    if config.cpus_per_worker != "auto":
        return Allocation(workers, least, gpu)
    cpus = max((n for n in range(1, _USUAL_THREADS + 1) if room(n) >= workers), default=1)
    return Allocation(workers, cpus, gpu)
