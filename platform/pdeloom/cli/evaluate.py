"""`pdeloom evaluate`."""

from dataclasses import asdict
from typing import Annotated

import typer

from pdeloom.cli.output import JsonFlag, command
from pdeloom.cli.scores import score_table


def evaluate(
    model: Annotated[str, typer.Argument(help="A folder, a URI or models:/NAME@ALIAS.")],
    data: Annotated[str, typer.Option(metavar="URI", help="The dataset.")],
    split: Annotated[str, typer.Option(help="train, validation or test.")] = "test",
    steps: Annotated[int | None, typer.Option(min=1, help="Default: the model's horizon.")] = None,
    as_source: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Borrow this source's weights and statistics."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Roll a model out on a dataset, and compare its error with that of persistence."""
    with command(as_json) as output:
        from pdeloom.data.dataset import open_dataset
        from pdeloom.evaluation.evaluate import evaluate as score
        from pdeloom.loading import load
        from pdeloom.training.hardware import local_device

        dataset = open_dataset(data)
        emulator = load(model).to(local_device())
        scores = score(emulator, dataset.sources.values(), split, steps, as_source)
        output.show(score_table(scores, split))
        output.result = {
            "digest": dataset.digest,
            "split": split,
            "sources": {name: asdict(found) for name, found in scores.items()},
        }
