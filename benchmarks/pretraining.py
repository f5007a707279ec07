"""Four separate models against one pretrained on the mix, with the same CPU time in all.

    python -m benchmarks.pretraining [--seconds 160]

The share of the time that goes to pretraining, before fine-tuning, is chosen on validation data.
"""

import argparse
import json
from statistics import fmean

from benchmarks.race import Lap, config_for, dataset_for, race
from pdeloom.data.dataset import Dataset

SHARES = (0.1, 0.25)


def each_system(dataset: Dataset, seconds: float, parent: Lap | None = None) -> list[Lap]:
    preset, start = ("finetune-quick", parent.emulator) if parent else ("lnop-quick", None)
    configs = [config_for(preset, dataset, name) for name in dataset.sources]
    return [race(config, dataset, seconds / len(configs), parent=start) for config in configs]


def errors(laps: list[Lap], split: str) -> dict[str, float]:
    return {name: error for lap in laps for name, error in lap.errors(split).items()}


def reduction(laps: list[Lap], separate: list[Lap], split: str) -> float:
    """The paper's measure: the mean over the systems of the share of the error that is gone."""
    ours, theirs = errors(laps, split), errors(separate, split)
    return fmean(1 - ours[name] / theirs[name] for name in theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seconds", type=float, default=160, help="for each method, in all")
    parser.add_argument("--data", default="lnop-mix-quick")
    options = parser.parse_args()
    dataset, seconds = dataset_for(options.data), options.seconds
    on_the_mix = config_for("lnop-quick", dataset, None)
    separate = each_system(dataset, seconds)
    tuned = {
        share: each_system(
            dataset, (1 - share) * seconds, race(on_the_mix, dataset, share * seconds)
        )
        for share in SHARES
    }
    gains = {share: reduction(laps, separate, "validation") for share, laps in tuned.items()}
    share = max(gains, key=lambda share: gains[share])
    methods = {
        "separate": separate,
        "pretrained": [race(on_the_mix, dataset, seconds)],
        "fine-tuned": tuned[share],
    }
    found = {
        name: {"rel_l2": errors(laps, "test"), "reduction": reduction(laps, separate, "test")}
        for name, laps in methods.items()
    }
    print(json.dumps(found | {"pretraining_share": share, "on_validation": gains}, indent=1))


if __name__ == "__main__":
    main()
