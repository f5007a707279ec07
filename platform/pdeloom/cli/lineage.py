"""`pdeloom lineage`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer
from rich.text import Text
from rich.tree import Tree

from pdeloom.base.errors import UsageError
from pdeloom.base.outputs import Outputs
from pdeloom.base.storage import Location
from pdeloom.cli.evaluate import Model
from pdeloom.cli.output import JsonFlag, Overwrite, command

if TYPE_CHECKING:
    from pdeloom.tracking.lineage.tree import Node

_STYLES = {"ok": "green", "changed": "bold red", "missing": "bold red"}


def lineage(
    model: Model,
    verify: Annotated[
        bool,
        typer.Option("--verify", help="Hash everything again. Exits 1 if any is changed or gone."),
    ] = False,
    picture: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also draw the tree, as a PNG.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: JsonFlag = False,
) -> None:
    """Show the parents, runs, code and data that a model came from."""
    with command(as_json) as output:
        from pdeloom.emulator.saving import read_model_config
        from pdeloom.loading import model_folder, pinned
        from pdeloom.tracking.lineage.tree import model_tree

        if picture is not None and not picture.lower().endswith(".png"):
            raise UsageError(f"--picture {picture}: the picture is a PNG. End its name in .png.")
        with model_folder(model := pinned(model)) as folder:
            model_config = read_model_config(folder)
        root, faults = model_tree(model, model_config.weights_sha256, model_config.card), []
        if verify:
            from pdeloom.tracking.lineage.verify import verify as check

            faults = check(root)
        output.show(_as_text(root))
        output.result = {"lineage": asdict(root)}
        if verify:
            output.show(f"{len(faults)} changed or missing.")
            output.result["problems"] = [
                {"kind": n.kind, "name": n.name, "status": n.status, "finding": n.finding}
                for n in faults
            ]
        if picture is not None:
            from pdeloom.tracking.lineage.drawing import lineage_picture

            Outputs([model], overwrite).write(file := Location.of(picture), lineage_picture(root))
            output.show(f"Picture: {file}")
            output.result["picture"] = str(file)
    if faults:
        raise typer.Exit(1)


def _as_text(node: "Node") -> Tree:
    label = Text.assemble((node.kind, "bold"), f" {node.name}  ", (node.summary, "dim"))
    if node.status:
        label.append(f"  [{node.verdict}]", _STYLES.get(node.status, "yellow"))
    tree = Tree(label)
    tree.children = [_as_text(child) for child in node.children]
    return tree
