"""`pdeloom compare`, and the script in jobs/ that trains the models first."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.table import Table
from rich.text import Text

from pdeloom.base.errors import UsageError
from pdeloom.base.outputs import Outputs, report_folder
from pdeloom.base.storage import Location
from pdeloom.cli.evaluate import Allow, AsSource, allowed
from pdeloom.cli.output import AllowImport, JsonFlag, Output, Overwrite, command

if TYPE_CHECKING:
    from pdeloom.training.sources import DataEntry

Data = Annotated[str, typer.Option(metavar="URI", help="A dataset or a recipe.")]
Split = Annotated[str, typer.Option(help="train, validation or test.")]
Steps = Annotated[int | None, typer.Option(min=1, help="Default: the models' shortest horizon.")]
Factor = Annotated[
    int | None,
    typer.Option(
        min=1,
        metavar="R",
        help="Score on the stored grid coarsened R times. Default: the finest that all reach.",
    ),
]
Report = Annotated[
    str | None,
    typer.Option(metavar="DIR", help="Where the page goes. Default: in pdeloom's storage."),
]


def compare(
    models: Annotated[
        list[str], typer.Argument(metavar="MODEL...", help="Folders, URIs or models:/NAME@ALIAS.")
    ],
    data: Data,
    split: Split = "test",
    steps: Steps = None,
    source: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Repeatable. Default: those that every model knows."),
    ] = None,
    as_source: AsSource = None,
    allow: Allow = None,
    factor: Factor = None,
    report: Report = None,
    overwrite: Overwrite = False,
    allow_import: AllowImport = None,
    as_json: JsonFlag = False,
) -> None:
    """Rank models, the data's own solver and persistence by error and cost, on the same frames."""
    with command(as_json) as output:
        from pdeloom.base.home import storage_root
        from pdeloom.training.sources import DataEntry

        entry = DataEntry.of(data, Location.of(storage_root()))
        folder = _folder(report, outputs := Outputs([entry.location, *models], overwrite))
        protocol = {"split": split, "sources": source or (), "steps": steps, "factor": factor}
        _rank(
            output,
            models,
            entry,
            folder,
            outputs,
            allow_import or (),
            as_source=as_source,
            allow=allowed(allow),
            **protocol,
        )


def train_and_compare(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="CONFIG... [KEY=VALUE]...", help="Files or presets, then settings for all."
        ),
    ],
    data: Data,
    seconds: Annotated[float, typer.Option(min=0.1, help="Of training, for each run.")] = 300,
    lr_scale: Annotated[
        list[float] | None,
        typer.Option(min=1e-9, help="Multiples of each config's rate to try. Default: 1 and 0.4."),
    ] = None,
    split: Split = "test",
    steps: Steps = None,
    factor: Factor = None,
    report: Report = None,
    overwrite: Overwrite = False,
    allow_import: AllowImport = None,
    as_json: JsonFlag = False,
) -> None:
    """Train each config for the same time, choose its rate on validation data, and compare."""
    with command(as_json) as output:
        from pdeloom.launch.request import check_splits, make_request
        from pdeloom.training.hardware import keep_freed_memory
        from pdeloom.training.plan import UserOverrides

        keep_freed_memory()
        configs = [word for word in words if "=" not in word or Path(word).is_file()]
        if not configs:
            raise UsageError("Name the configs to train, as in: lnop-quick fno-quick")
        typed = UserOverrides(
            overrides=tuple(w for w in words if w not in configs), flags={"data": [data]}
        )
        requests = [make_request(c, typed, allow_import or ()) for c in dict.fromkeys(configs)]
        outputs = Outputs([requests[0].data[0].location], overwrite)
        scales, folder = lr_scale or [1, 0.4], _folder(report, outputs)
        for request in requests:
            check_splits(request, [split, *["validation"] * (len(scales) > 1)])
            _check_protocol(request, steps, factor)

        from pdeloom.launch.equal_budget import train_with_equal_budget

        attempts = train_with_equal_budget(requests, seconds, scales)
        for attempt in attempts:
            outcome = f"validation {attempt.validation_nrmse:.4g}" if attempt.model else "diverged"
            chosen = ", chosen" if attempt.chosen else ""
            output.show(f"{attempt.name} at the rate {attempt.lr:g}: {outcome}{chosen}")
        models = [str(attempt.model) for attempt in attempts if attempt.chosen]
        own = [*(allow_import or ()), *(m for r in requests for m in r.config.model.imports)]
        _rank(
            output,
            models,
            requests[0].data[0],
            folder,
            outputs,
            own,
            split=split,
            steps=steps,
            factor=factor,
        )
        output.result["runs"] = [attempt._asdict() for attempt in attempts]


def _check_protocol(request: Any, steps: int | None, factor: int | None) -> None:
    """A mistake in these would otherwise show only after all the training."""
    from pdeloom.training.resolving import resolve_config

    config = request.config
    asked = config.replace(horizon=steps or config.horizon, validation_factor=factor)
    resolve_config(asked, request.data[0].outlines)


def _folder(report: str | None, outputs: Outputs) -> Location:
    import uuid

    from pdeloom.base.home import storage_root

    folder = report_folder(report or f"{storage_root()}/comparisons/{uuid.uuid4().hex[:12]}")
    # Refused now, and not after the training.
    for name in folder.children():
        if re.fullmatch(r"compare\.(html|csv|json)|frontier(-\d+)?\.png", name):
            outputs.claim(folder / name)
    return folder


def _rank(
    output: Output,
    models: Sequence[str],
    entry: "DataEntry",
    folder: Location,
    outputs: Outputs,
    allow_import: Sequence[str],
    **protocol: Any,
) -> None:
    from pdeloom.data.generation import generate
    from pdeloom.evaluation.comparison import page
    from pdeloom.evaluation.comparison.compare import compare as run
    from pdeloom.loading import load, pinned
    from pdeloom.training.hardware import local_device

    device = str(local_device())
    emulators = {model: load(model, device, allow_import) for model in map(pinned, models)}
    comparison = run(emulators, entry.open(generate), **protocol)
    outputs.write_all(folder, page.files(comparison))
    for source, board in comparison.sources.items():
        table = Table(title=Text(page.caption(comparison, source)), title_justify="left")
        for heading in page.HEADINGS:
            table.add_column(heading, justify="right" if heading else "left", overflow="fold")
        for standing in board.standings:
            table.add_row(*map(Text, page.cells(standing, board)))
        output.show(table)
        output.show(board.verdict)
        for note in board.notes:
            output.show(note)
    for warning in comparison.warnings:
        output.show(f"Warning: {warning}")
    output.show(f"Page: {folder / page.PAGE}")
    output.result = asdict(comparison) | {"report": str(folder / page.PAGE)}
