"""HRE's cost per rollout step against mUnet's, and the bytes fetched for a sample against its own.

python -m benchmarks hre_cost ks-quick id-quick=/data/id-quick
"""

import argparse
from statistics import median
from tempfile import TemporaryDirectory

from pdeloom.base.storage import Location
from pdeloom.data.generation import generate
from pdeloom.evaluation.cost import mflop_per_step, random_rollout, time_steps
from pdeloom.launch.request import Request, make_request
from pdeloom.training.dummy_data import dummy_emulator
from pdeloom.training.hardware import keep_freed_memory, local_device
from pdeloom.training.initial import prepared_plan
from pdeloom.training.plan import UserOverrides
from tests.models.fetching import fetched_over_used


def step_costs(hre: Request, munet: Request, batch: int, repeats: int) -> str:
    source, device = hre.data[0].outlines[0].description, local_device()
    models = [dummy_emulator(request.config, [source]).to(device) for request in (hre, munet)]
    rollouts = [
        random_rollout(one.stepper(), one.history, batch, one.model.resolutions.writes)
        for one in models
    ]
    # Taking turns exposes both to the same load.
    pairs = [
        [batch * time_steps(rollout, batch, device).ms_per_step for rollout in rollouts]
        for _ in range(repeats)
    ]
    ours, theirs = (median(times) for times in zip(*pairs, strict=True))
    flops = [mflop_per_step(model) for model in models]
    return (
        f"batch {batch}: {ours:.3f} against {theirs:.3f} ms, ratio "
        f"{median(a / b for a, b in pairs):.3f}; {flops[0]:.4g} against {flops[1]:.4g} MFLOP "
        f"a sample, ratio {flops[0] / flops[1]:.3f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("presets", nargs="+", metavar="SYSTEM-SIZE[=DATASET]")
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--no-data", action="store_true", help="time the steps, and no more")
    arguments = parser.parse_args()
    keep_freed_memory()
    for name, _, data in (preset.partition("=") for preset in arguments.presets):
        typed = UserOverrides(overrides=("cache_mb=0",), flags={"data": data} if data else {})
        hre, munet = (make_request(f"{kind}-{name}", typed) for kind in ("hre", "munet"))
        for batch in arguments.batch:
            print(f"{name}, step, {step_costs(hre, munet, batch, arguments.repeats)}")
        if arguments.no_data:
            continue
        datasets = [entry.open(generate) for entry in hre.data]
        for request in (hre, munet):
            with TemporaryDirectory() as folder:
                plan = prepared_plan(request.config, datasets, Location.of(folder))
                ratios = ", ".join(f"{ratio:.2f}" for ratio in fetched_over_used(plan, 200))
            print(f"{request.config.name}, bytes fetched over bytes used, by stage: {ratios}")


if __name__ == "__main__":
    main()
