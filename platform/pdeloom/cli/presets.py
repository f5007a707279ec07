"""`pdeloom presets`."""

from typing import Annotated

import typer
from rich.table import Table

from pdeloom.base.documents import read_document, to_yaml
from pdeloom.base.presets import Kind, all_presets
from pdeloom.cli.output import JsonFlag, command


def presets(
    name: Annotated[
        str | None, typer.Argument(help="Print this preset in full, as a file to edit.")
    ] = None,
    recipes: Annotated[bool, typer.Option("--recipes", help="List data recipes instead.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """List the configs that come with pdeloom, and the parts that they are made of."""
    with command(as_json) as output:
        kind: Kind = "recipe" if recipes else "config"
        if name:
            output.result = read_document(name, kind)
            output.show(to_yaml(output.result).rstrip())
            return
        output.result = {name: one.summary for name, one in all_presets(kind).items()}
        table = Table(box=None, show_header=False, pad_edge=False)
        table.add_column(no_wrap=True)
        for row in output.result.items():
            table.add_row(*row)
        output.show(table)
