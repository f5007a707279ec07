"""How a step's time and memory grow with a mesh's points, and a run's memory at 128³.

python -m benchmarks scaling
"""

import json
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks.common.sizes import cube_run, mesh_step


def alone(function, *arguments):  # noqa: ANN001, ANN002, ANN201
    """In a process of its own, since peak memory never falls."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    for model in ("lattice", "lno", "transolver"):
        few, many = (alone(mesh_step, model, points) for points in (10_000, 100_000))
        ratios = {f"{key}_ratio": many[key] / few[key] for key in few}
        print(json.dumps({"model": model, "at_100000": many} | ratios), flush=True)
    print(json.dumps({"cube": alone(cube_run, 128)}))


if __name__ == "__main__":
    main()
