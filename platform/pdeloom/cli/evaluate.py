"""`pdeloom evaluate`."""

from dataclasses import asdict
from typing import Annotated

import typer

from pdeloom.cli.output import JsonFlag, command
from pdeloom.cli.scores import score_table

Model = Annotated[str, typer.Argument(help="A folder, a URI or models:/NAME@ALIAS.")]
AsSource = Annotated[
    str | None, typer.Option(metavar="NAME", help="Borrow this source's weights and statistics.")
]


def evaluate(
    model: Model,
    data: Annotated[str, typer.Option(metavar="URI", help="A dataset or a recipe.")],
    split: Annotated[str, typer.Option(help="train, validation or test.")] = "test",
    steps: Annotated[int | None, typer.Option(min=1, help="Default: the model's horizon.")] = None,
    source: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A source of the data. Repeatable. Default: all."),
    ] = None,
    as_source: AsSource = None,
    factor: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="R",
            help="Score on the stored grid coarsened R times. Default: the model's finest.",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Roll a model out on a dataset, and compare its error with that of persistence."""
    with command(as_json) as output:
        from pdeloom.base.home import storage_root
        from pdeloom.base.storage import Location
        from pdeloom.data.generation import generate
        from pdeloom.evaluation.evaluate import evaluate as score
        from pdeloom.loading import load
        from pdeloom.training.hardware import local_device
        from pdeloom.training.sources import DataEntry

        entry = DataEntry.of(data, Location.of(storage_root()))
        emulator = load(model).to(local_device())
        dataset = entry.open(generate)
        readers = [dataset.source(name) for name in dict.fromkeys(source or dataset.sources)]
        scores = score(emulator, readers, split, steps, as_source, factor=factor)
        output.show(score_table(scores, split))
        output.result = {
            "digest": dataset.digest,
            "split": split,
            "sources": {name: asdict(found) for name, found in scores.items()},
        }
