"""`pdeloom generate`."""

from typing import Annotated

import typer
from rich.table import Table

from pdeloom.cli.output import JsonFlag, Overrides, command
from pdeloom.cli.summary import show_findings


def generate(
    recipe: Annotated[str, typer.Argument(help="A recipe file, or a preset's name.")],
    out: Annotated[str, typer.Option(metavar="URI", help="A folder or URI for the dataset.")],
    overrides: Overrides = None,
    workers: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Shards to solve at once. Default: all that fit."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the dataset that is already there.")
    ] = False,
    audit: Annotated[bool, typer.Option(help="Read the data back, and audit it.")] = True,
    as_json: JsonFlag = False,
) -> None:
    """Solve a recipe's equations into a dataset. Run it again to continue after an interruption."""
    with command(as_json) as output:
        from pdeloom.data.audit.source import audit_dataset
        from pdeloom.data.manifest import SPLITS
        from pdeloom.data.recipe import read_recipe
        from pdeloom.launch.generate import generate_on_ray

        parsed = read_recipe(recipe, overrides or ())
        dataset = generate_on_ray(parsed, out, workers, overwrite)

        table = Table("source", "fields", "grid", "frames", *SPLITS, box=None)
        for name, source in parsed.sources.items():
            table.add_row(
                name,
                " ".join(source.description().field_names),
                "x".join(map(str, source.grid)),
                *map(str, (source.frames, *source.sizes.values())),
            )
        output.show(table)
        output.show(f"Dataset {dataset.digest} is at {dataset.root}")
        output.result = {
            "digest": dataset.digest,
            "uri": str(dataset.root),
            "sources": {name: source.sizes for name, source in parsed.sources.items()},
        }
        if audit:
            show_findings(output, audit_dataset(dataset))
