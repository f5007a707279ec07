"""An evaluation's report as an MLflow run, linked to its model and its data."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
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
from pdeloom.evaluation.report.page import Report
from pdeloom.evaluation.verdict import rank
from pdeloom.tracking.code import code_version
from pdeloom.tracking.model_card import verdict_markdown, version_link, with_evaluation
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
    settings = {"model": redact(model), "split": split, "steps": score.steps, "grid": score.grid}
    settings |= {"sources": ", ".join(report.scores)} | {k: v for k, v in flags.items() if v}
    now = round(1000 * time.time())
    figures = [
        (f"{split}/{measure}", source, value)
        for source, found in report.scores.items()
        for measure, value in found.headline().items()
    ]
    figures += [
        (f"{split}/free_run/{measure}", source, getattr(run, measure))
        for source, run in report.free_runs.items()
        for measure in ("steps", "rollouts", "blown_up")
    ]
    metrics = [
        Metric(metric_name(measure, source), value, now, 0)
        for measure, source, value in figures
        if math.isfinite(value)
    ]
    verdicts = {source: found.verdict for source, found in report.scores.items()}
    tags = code_version() | {"warnings": str(len(warnings))}
    try:
        experiment = experiment_id(client, EXPERIMENT, Location.of(storage_root()))
        name = f"{card.name or 'model'} on {dataset.root.name}"[:200]
        run_id = client.create_run(experiment, tags=tags, run_name=name).info.run_id
        client.log_batch(run_id, metrics, [Param(key, str(v)) for key, v in settings.items()])
        client.log_inputs(run_id, [as_input(dataset, "evaluation")])
        links = ""
        if card.run_id:
            link_model(client, run_id, card.run_id)
            title, worst = f"{dataset.root.name}, {split}", min(verdicts.values(), key=rank)
            links = _link_versions(client, experiment, run_id, card.run_id, title, worst)
        client.set_tag(run_id, "mlflow.note.content", verdict_markdown(verdicts, links))
        with TemporaryDirectory() as folder:
            for file, content in report.files.items():
                (Path(folder) / file).write_bytes(content)
            client.log_artifacts(run_id, folder)
        client.set_terminated(run_id)
    except Exception as error:  # HTTP, SQL drivers, S3 and MLflow each raise their own kinds
        raise UsageError(redact(str(error))[:300]) from None
    return str(run_id)


def _link_versions(
    client: MlflowClient, experiment: str, run_id: str, maker_id: str, title: str, verdict: str
) -> str:
    """Link the versions to the run, as far as this user may. Returns the links back to them."""
    versions = run_versions(client, maker_id)
    for version in versions:
        described = with_evaluation(version.description or "", title, verdict, experiment, run_id)
        with suppress(MlflowException):
            client.update_model_version(version.name, version.version, described)
    links = ", ".join(version_link(v.name, v.version) for v in versions)
    return f"An evaluation of {links}." if links else ""
