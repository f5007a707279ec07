"""Train HRE, mUnet and the two ablations from one preset, and print their test errors.

python -m benchmarks hre_accuracy ks-quick
python -m benchmarks hre_accuracy id-quick --ablations --steps 16 64 --shifted id-shifted-quick
"""

import argparse
import time

import torch

import pdeloom
from pdeloom.base.home import storage_root
from pdeloom.base.storage import Location
from pdeloom.data.generation import generate
from pdeloom.data.reader import SourceReader
from pdeloom.evaluation.evaluate import evaluate
from pdeloom.launch.request import make_request
from pdeloom.launch.run import start_run
from pdeloom.training.plan import Typed
from pdeloom.training.sources import DataEntry

# What the stepper and the training add would hide the differences between the architectures.
BARE = ("relative_noise=0", "consistency=0", "keep_promises=false", "free_steps=0")
VARIANTS = {
    "HRE": ("hre",),
    "mUnet": ("munet",),
    "no latents": ("hre", "model.latents=0"),
    "no constraint": ("hre", "model.constraint=none"),
}


def train(label: str, preset: str, data: str) -> str:
    kind, *overrides = VARIANTS[label]
    typed = Typed(overrides=(*overrides, *BARE, "engine=plain", "register_model=false"))
    request = make_request(f"{kind}-{preset}", typed.replace(flags={"data": data}))
    wall, cpu = time.perf_counter(), time.process_time()
    model = start_run(request).model
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"{label}: {wall:.0f} s, {cpu:.0f} CPU s, {model}")
    return str(model)


def readers_of(reference: str) -> list[SourceReader]:
    dataset = DataEntry.of(reference, Location.of(storage_root())).open(generate)
    return [dataset.source(name) for name in dataset.sources]


def report(label: str, model: str, readers: list[SourceReader], steps: list[int]) -> None:
    emulator = pdeloom.load(model)
    (source,) = emulator.blueprint.trained_on
    for name, score in evaluate(emulator, readers, "test", max(steps), source).items():
        for step in steps:
            print(
                f"{label}, {name}, after {step} steps: RMSE {score.rmse_by_step[step - 1]:.4f} "
                f"(persistence {score.persistence_rmse_by_step[step - 1]:.4f}), "
                f"correlation {score.correlation_by_step[step - 1]:.3f}"
            )
    for bfloat16 in (False, True):
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            (score,) = evaluate(emulator, readers[:1], "test", 64).values()
        figures = {"drift": score.drift, "divergence": score.divergence}
        found = ", ".join(f"{k} {value:.1e}" for k, value in figures.items() if value is not None)
        print(f"{label}, 64 steps in {'bfloat16' if bfloat16 else 'float32'}: {found}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("preset", metavar="SYSTEM-SIZE")
    parser.add_argument("--data", help="a dataset, in place of the recipe of that name")
    parser.add_argument("--shifted", help="a dataset or recipe of further test sets")
    parser.add_argument("--ablations", action="store_true")
    parser.add_argument("--steps", type=int, nargs="+", default=[16])
    parser.add_argument("--models", nargs="+", default=[], help="trained already, in this order")
    arguments = parser.parse_args()
    data = arguments.data or arguments.preset
    readers = [r for given in (data, arguments.shifted) if given for r in readers_of(given)]
    trained = iter(arguments.models)
    for label in list(VARIANTS)[: 4 if arguments.ablations else 2]:
        model = next(trained, None) or train(label, arguments.preset, data)
        report(label, model, readers, arguments.steps)


if __name__ == "__main__":
    main()
