"""An evaluation's report as an MLflow run, linked to its model and its data."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException

from pdeloom.base.errors import UsageError
from pdeloom.base.home import storage_root
from pdeloom.base.storage import Location, redact
from pdeloom.data.dataset import Dataset
from pdeloom.emulator.card import Card
from pdeloom.evaluation.report.page import PAGE, Report
from pdeloom.evaluation.verdict import rank
from pdeloom.tracking.code import code_version
from pdeloom.tracking.markdown import LIMIT, prose, run_description, run_link, version_link
from pdeloom.tracking.model_card import with_evaluation
from pdeloom.tracking.registry import link_model, run_versions
from pdeloom.tracking.run import as_input, metric_name
from pdeloom.tracking.server import connect, experiment_id

EXPERIMENT = "evaluations"


def log_report(
    report: Report,
    model: str,
    card: Card,
    dataset: Dataset,
    split: str,
    flags: Mapping[str, Any],
    warnings: Sequence[str],
) -> str:
    """`flags` are the evaluation's options, empty where not given. Returns the new run's id."""
    client, score = connect(), next(iter(report.scores.values()))
    flags = {key: value for key, value in flags.items() if value}
    settings = {"model": redact(model), "split": split, "steps": score.steps, "grid": score.grid}
    settings |= {"sources": ", ".join(report.scores)[:LIMIT], **flags}
    verdicts = {source: found.verdict for source, found in report.scores.items()}
    data, protocol = _title(report, dataset, split, flags)
    try:
        experiment = experiment_id(client, EXPERIMENT, Location.of(storage_root()))
        subject = model.removeprefix("models:/") if model.startswith("models:/") else card.name
        # MLflow's list shows only the start of a name, and has a column for the data.
        name = f"{subject or 'model'}, {protocol}, on {data}"[:200]
        tags = code_version() | {"warnings": str(len(warnings))}
        run_id = client.create_run(experiment, tags=tags, run_name=name).info.run_id
        parameters = [Param(key, str(value)) for key, value in settings.items()]
        client.log_batch(run_id, _metrics(report, split), parameters)
        client.log_inputs(run_id, [as_input(dataset, "evaluation")])
        with TemporaryDirectory() as folder:
            for file, content in report.files.items():
                (Path(folder) / file).write_bytes(content)
            client.log_artifacts(run_id, folder)
        to_report = partial(
            run_link, experiment=experiment, run_id=run_id, page=f"/artifacts/{PAGE}"
        )
        links = to_report("Open the report")
        if card.run_id:
            link_model(client, run_id, card.run_id)
            worst = min(verdicts.values(), key=rank)
            link = to_report(prose(f"{data}, {protocol}"))
            if versions := _link_versions(client, card, link, worst):
                links += f" of {versions}"
        description = run_description(verdicts, warnings, f"{links}.")
        client.set_tag(run_id, "mlflow.note.content", description)
        client.set_terminated(run_id)
    except Exception as error:  # HTTP, SQL drivers, S3 and MLflow each raise their own kinds
        raise UsageError(redact(str(error))[:300]) from None
    return str(run_id)


def _title(
    report: Report, dataset: Dataset, split: str, flags: Mapping[str, Any]
) -> tuple[str, str]:
    """What tells this evaluation from others of the same model: its data, and its settings."""
    data = dataset.root.name
    if len(report.scores) < len(dataset.sources):
        data += f" ({', '.join(report.scores)})"
    steps = next(iter(report.scores.values())).steps
    given = (f"--{key.replace('_', '-')} {value}" for key, value in flags.items())
    return data, ", ".join([split, f"{steps} step(s)", *given])


def _metrics(report: Report, split: str) -> list[Metric]:
    figures = [
        (f"{split}/{measure}", source, value)
        for source, found in report.scores.items()
        for measure, value in found.headline().items()
    ]
    figures += [
        (f"{split}/free_run/{measure}", source, getattr(run, measure))
        for source, run in report.free_runs.items()
        for measure in ("steps", "rollouts", "blown_up", "first_blow_up_step")
    ]
    now = round(1000 * time.time())
    return [
        Metric(metric_name(measure, source), value, now, 0)
        for measure, source, value in figures
        if value is not None and math.isfinite(value)
    ]


def _link_versions(client: MlflowClient, card: Card, link: str, verdict: str) -> str:
    """Add the link to the model's versions, as far as this user may. Returns links to them."""
    versions = run_versions(client, str(card.run_id), card.name)
    for version in versions:
        described = with_evaluation(version.description or "", link, verdict)
        with suppress(MlflowException):
            client.update_model_version(version.name, version.version, described)
    return ", ".join(version_link(version.name, version.version) for version in versions)
