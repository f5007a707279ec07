"""`pdeloom export`."""

from typing import Annotated

import typer

from pdeloom.base.errors import UsageError
from pdeloom.cli.output import JsonFlag, command


def export(
    uri: Annotated[str, typer.Argument(metavar="URI", help="The dataset.")],
    out: Annotated[str, typer.Option(metavar="URI", help="The folder to write.")],
    source: Annotated[
        str | None, typer.Option(metavar="NAME", help="One source. Default: all of them.")
    ] = None,
    layout: Annotated[str, typer.Option("--format", metavar="NAME", help="The layout.")] = "well",
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace an export that is there.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write a dataset in The Well's layout."""
    with command(as_json) as output:
        from pdeloom.data.dataset import open_dataset
        from pdeloom.importers.export_well import export_well, foreign_files

        if layout not in ("well", "the_well"):
            raise UsageError(f"There is no export format '{layout}'. The only one is 'well'.")
        folders = export_well(open_dataset(uri), out, source, overwrite)
        output.result["sources"] = {name: str(folder) for name, folder in folders.items()}
        output.result["warnings"] = [
            f"{file} is not part of this export, and The Well's loader will read it with the rest. "
            "Move it away."
            for folder in folders.values()
            for file in foreign_files(folder)
        ]
        for warning in output.result["warnings"]:
            output.show(f"Warning: {warning}")
        output.show("Exported. Read it with the_well.data's")
        for folder in folders.values():
            output.show(f"  WellDataset(path={str(folder)!r}, well_split_name='train')")
