"""An evaluation from start to end, for the command and for Python."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from pdeloom.base.errors import UsageError
from pdeloom.base.home import storage_root
from pdeloom.base.outputs import Outputs, report_folder
from pdeloom.base.progress import console
from pdeloom.base.storage import Location
from pdeloom.data.dataset import Dataset
from pdeloom.data.generation import generate
from pdeloom.emulator.emulator import Emulator, check_steps
from pdeloom.evaluation.evaluate import Case, Score, cases
from pdeloom.evaluation.free_run import FreeRun, free_run
from pdeloom.evaluation.functions import StepFunction, function_emulator
from pdeloom.loading import load, pinned
from pdeloom.training.hardware import local_device
from pdeloom.training.sources import DataEntry


@dataclass
class Assessment:
    dataset: Dataset
    split: str
    chosen: list[Case]
    scores: dict[str, Score] = field(default_factory=dict)
    free: dict[str, FreeRun] = field(default_factory=dict)
    # The report's page, and its run in MLflow.
    written: dict[str, str | None] = field(default_factory=dict)

    @property
    def warnings(self) -> list[str]:
        found = [(name, score.warnings()) for name, score in self.scores.items()]
        found += [(case.reader.name, list(case.data_warnings)) for case in self.chosen]
        found += [(name, run.warnings()) for name, run in self.free.items()]
        return [f"'{name}': {warning}" for name, warnings in found for warning in warnings]

    def summary(self) -> dict[str, Any]:
        sources = {
            name: asdict(found) | ({"free_run": asdict(self.free[name])} if self.free else {})
            for name, found in self.scores.items()
        }
        head = {"digest": self.dataset.digest, "split": self.split}
        return head | {"sources": sources, "warnings": self.warnings, **self.written}


def assess(
    model: str | Emulator | StepFunction,
    data: str,
    *,
    split: str,
    steps: int | None,
    sources: Sequence[str],
    as_source: str | None,
    allow: Sequence[str],
    factor: int | None,
    free_steps: int | None,
    interval: float | None,
    report: str | None,
    overwrite: bool,
    allow_import: Iterable[str],
    history: int | None = None,
) -> Assessment:
    check_steps(free_steps or 1)
    _check_history(model, history)
    entry = DataEntry.of(data, Location.of(storage_root()))
    folder = None if report is None else report_folder(report)
    outputs = Outputs([entry.location, *([model] if isinstance(model, str) else [])], overwrite)
    if folder is not None:
        from pdeloom.evaluation.report.page import FILE_NAMES

        for name in FILE_NAMES:
            outputs.claim(folder / name)
    reference = None
    if isinstance(model, str):
        model = load(reference := pinned(model), str(local_device()), allow_import)
    dataset = entry.open(generate)
    readers = [dataset.source(name) for name in dict.fromkeys(sources or dataset.sources)]
    if not isinstance(model, Emulator):
        stored = [reader.source for reader in readers]
        model = function_emulator(model, stored, history or 1)
    chosen = cases(
        model, readers, split, steps, as_source, factor=factor, allow=allow, level=interval
    )
    found = Assessment(dataset, split, chosen)
    for case in chosen if free_steps else ():
        console.print(f"Running '{case.reader.name}' freely for {free_steps:,} steps.")
        found.free[case.reader.name] = free_run(case, split, free_steps or 1)
    if folder is None:
        for case in chosen:
            free = found.free.get(case.reader.name)
            found.scores[case.reader.name] = case.score(
                case.measure(), free.record if free else None
            )
    else:
        flags = {
            "as_source": as_source,
            "allow": ", ".join(allow),
            "factor": factor,
            "free_steps": free_steps,
            "interval": interval,
        }
        _report(found, reference or model.card.name, folder, outputs, flags)
    return found


def _check_history(model: str | Emulator | StepFunction, history: int | None) -> None:
    if isinstance(model, str | Emulator):
        if history is not None:
            raise UsageError("A pdeloom model knows its own history. Leave history= out.")
    elif history is None or history < 1:
        raise UsageError(
            "To score a function or a torch module, pass history=, the number of frames that it "
            "reads, which is at least 1."
        )


def _report(
    found: Assessment, model: str, folder: Location, outputs: Outputs, flags: dict[str, Any]
) -> None:
    from pdeloom.evaluation.report.page import PAGE, make_report

    report, run_id = make_report(found.chosen, model, found.dataset, found.split, found.free), None
    outputs.write_all(folder, report.files)
    found.scores = report.scores
    try:
        from pdeloom.tracking.reports import log_report

        card = found.chosen[0].emulator.card
        run_id = log_report(report, model, card, found.dataset, found.split, flags, found.warnings)
    except (ImportError, UsageError) as error:
        console.print(f"The report is written, but not logged to MLflow: {error}")
    found.written = {"report": str(folder / PAGE), "run_id": run_id}
