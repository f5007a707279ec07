"""A pretrained model, untouched, on published files: 8 steps from every window, and 1,000 freely.

PDELOOM_TEST_DATA=FOLDER python -m benchmarks zero_shot [MODEL]
"""

import argparse
import json
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from typing import Any

import pdeloom
from benchmarks.common.unseen import PUBLISHED, published
from pdeloom.emulator.emulator import Emulator
from pdeloom.evaluation.evaluate import cases
from pdeloom.evaluation.free_rollouts import count_blow_ups, starts_of

STEPS, FREE_STEPS = 8, 1000


def figures(model: Emulator, name: str, thinning: int) -> dict[str, Any]:
    with TemporaryDirectory() as folder:
        flags = {"x": f"::{thinning}", "validation_share": 0, "test_share": 0}
        pdeloom.import_data(published(name), f"{folder}/data", **flags)
        (case,) = cases(
            model, pdeloom.open_dataset(f"{folder}/data").sources.values(), "train", STEPS
        )
        measured = case.measure()
        score, starts = case.score(measured), starts_of(case.windows, model.history, 16)
        by_window = measured.error("nrmse", "model") / measured.error("nrmse", "persistence")
        lost = count_blow_ups(case.stepper, case.reader, starts, FREE_STEPS, 1)
        return {
            "file": name,
            "points": score.grid[0],
            "ratio": score.nrmse / score.persistence_nrmse,
            "extrapolation": score.extrapolation_nrmse / score.persistence_nrmse,
            "worst_window": by_window.max().item(),
            "blown_up": f"{lost} of {len(starts)}",
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("model", nargs="?", default="builtin:base")
    model = pdeloom.load(parser.parse_args().model)
    for title, thinnings in (("own", dict.fromkeys(PUBLISHED, 1)), ("thinned", PUBLISHED)):
        found = [figures(model, name, thinning) for name, thinning in thinnings.items()]
        print(*map(json.dumps, found), sep="\n")
        print(json.dumps({title: geometric_mean(one["ratio"] for one in found)}), flush=True)


if __name__ == "__main__":
    main()
