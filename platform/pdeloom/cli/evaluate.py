"""`pdeloom evaluate`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from pdeloom.base.errors import UsageError
from pdeloom.base.outputs import Outputs
from pdeloom.base.progress import console
from pdeloom.base.storage import Location
from pdeloom.cli.output import AllowImport, JsonFlag, Overwrite, command
from pdeloom.cli.scores import band_table, free_table, measure_table, score_table

if TYPE_CHECKING:
    from pdeloom.data.dataset import Dataset
    from pdeloom.evaluation.evaluate import Case, Score
    from pdeloom.evaluation.free_run import FreeRun

Model = Annotated[str, typer.Argument(help="A folder, a URI, models:/NAME@ALIAS or builtin:base.")]
AsSource = Annotated[
    str | None, typer.Option(metavar="NAME", help="Borrow this source's weights and statistics.")
]
Allow = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KINDS",
        help="Accept another dt, domain, boundary, spacing, units or mask than the model's.",
    ),
]


def allowed(given: list[str] | None) -> list[str]:
    return [word.strip() for words in given or () for word in words.split(",")]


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
    allow: Allow = None,
    factor: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="R",
            help="Score on the stored grid coarsened R times. Default: the model's finest.",
        ),
    ] = None,
    free_steps: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Also run this far without truth: blow-ups, drift, spectra."
        ),
    ] = None,
    interval: Annotated[
        float | None,
        typer.Option(metavar="LEVEL", help="The error bands to check. Default: 0.9, if there."),
    ] = None,
    report: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="Write a page, with CSV and JSON, here and to MLflow."),
    ] = None,
    overwrite: Overwrite = False,
    allow_import: AllowImport = None,
    as_json: JsonFlag = False,
) -> None:
    """Roll a model out on a dataset, and compare its error with that of persistence."""
    with command(as_json) as output:
        from pdeloom.base.home import storage_root
        from pdeloom.data.generation import generate
        from pdeloom.emulator.emulator import check_steps
        from pdeloom.evaluation.evaluate import cases
        from pdeloom.evaluation.free_run import free_run
        from pdeloom.loading import load, pinned
        from pdeloom.training.hardware import local_device
        from pdeloom.training.sources import DataEntry

        check_steps(free_steps or 1)
        entry = DataEntry.of(data, Location.of(storage_root()))
        folder = None if report is None else report_folder(report)
        outputs = Outputs([entry.location, model], overwrite)
        if folder is not None:
            from pdeloom.evaluation.report.page import FILE_NAMES

            for name in FILE_NAMES:
                outputs.claim(folder / name)
        model = pinned(model)
        emulator = load(model, str(local_device()), allow_import or ())
        dataset = entry.open(generate)
        readers = [dataset.source(name) for name in dict.fromkeys(source or dataset.sources)]
        chosen = cases(
            emulator,
            readers,
            split,
            steps,
            as_source,
            factor=factor,
            allow=allowed(allow),
            level=interval,
        )
        free = {}
        for case in chosen if free_steps else ():
            console.print(f"Running '{case.reader.name}' freely for {free_steps:,} steps.")
            free[case.reader.name] = free_run(case, split, free_steps or 1)
        written: dict[str, str | None] = {}
        if folder is None:
            scores = {case.reader.name: case.score(case.measure()) for case in chosen}
        else:
            scores, written = _report(chosen, model, dataset, split, free, folder, outputs)
        warnings = [f"'{name}': {w}" for name, found in scores.items() for w in found.warnings()]
        warnings += [f"'{case.reader.name}': {w}" for case in chosen for w in case.cautions]
        warnings += [f"'{name}': {w}" for name, run in free.items() for w in run.warnings()]
        output.show(score_table(scores, split))
        output.show(measure_table(scores))
        if any(score.interval for score in scores.values()):
            output.show(band_table(scores))
        if free:
            output.show(free_table(free))
        for warning in warnings:
            output.show(f"Warning: {warning}")
        if written:
            output.show(f"Report: {written['report']}")
        output.result = {
            "digest": dataset.digest,
            "split": split,
            "sources": {
                name: asdict(found) | ({"free_run": asdict(free[name])} if free else {})
                for name, found in scores.items()
            },
            "warnings": warnings,
            **written,
        }


def report_folder(reference: str) -> Location:
    folder = Location.of(reference)
    folder.check_reachable()
    if folder.fs.isfile(folder.path):
        raise UsageError(f"--report {folder} is a file, and a report is a folder. Choose another.")
    return folder


def _report(
    chosen: list["Case"],
    model: str,
    dataset: "Dataset",
    split: str,
    free: dict[str, "FreeRun"],
    folder: Location,
    outputs: Outputs,
) -> tuple[dict[str, "Score"], dict[str, str | None]]:
    from pdeloom.evaluation.report.page import PAGE, make_report

    report, run_id = make_report(chosen, model, dataset, split, free), None
    outputs.write_all(folder, report.files)
    try:
        from pdeloom.tracking.reports import log_report

        run_id = log_report(report, model, chosen[0].emulator.blueprint.card, dataset, split)
    except (ImportError, UsageError) as error:
        console.print(f"The report is written, but not logged to MLflow: {error}")
    return report.scores, {"report": str(folder / PAGE), "run_id": run_id}
