"""An evaluation's report as an MLflow run, linked to its model and its data."""

import math
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow import MlflowClient
from mlflow.entities import Metric, Param
from mlflow.exceptions import MlflowException

from pdeloom.base.errors import UsageError
from pdeloom.base.home import storage_root
from pdeloom.base.storage import Location, redact
from pdeloom.data.dataset import Dataset
from pdeloom.emulator.card import Card
from pdeloom.evaluation.report.page import Report
from pdeloom.tracking.code import code_version
from pdeloom.tracking.model_card import version_link, with_evaluation
from pdeloom.tracking.registry import link_model, run_versions
from pdeloom.tracking.run import as_input, metric_name
from pdeloom.tracking.server import connect, experiment_id

EXPERIMENT = "evaluations"


def log_report(report: Report, model: str, card: Card, dataset: Dataset, split: str) -> str:
    """Returns the new run's id."""
    client, score = connect(), next(iter(report.scores.values()))
    settings = {"model": redact(model), "split": split, "steps": score.steps, "grid": score.grid}
    now = round(1000 * time.time())
    metrics = [
        Metric(metric_name(f"{split}/{measure}", source), value, now, 0)
        for source, found in report.scores.items()
        for measure, value in found.headline().items()
        if math.isfinite(value)
    ]
    try:
        experiment = experiment_id(client, EXPERIMENT, Location.of(storage_root()))
        name = f"{card.name or 'model'} on {dataset.root.name}"[:200]
        run_id = client.create_run(experiment, tags=code_version(), run_name=name).info.run_id
        client.log_batch(run_id, metrics, [Param(key, str(v)) for key, v in settings.items()])
        client.log_inputs(run_id, [as_input(dataset, "evaluation")])
        if card.run_id:
            link_model(client, run_id, card.run_id)
            _link_versions(client, experiment, run_id, card.run_id, f"{dataset.root.name}, {split}")
        with TemporaryDirectory() as folder:
            for file, content in report.files.items():
                (Path(folder) / file).write_bytes(content)
            client.log_artifacts(run_id, folder)
        client.set_terminated(run_id)
    except Exception as error:  # HTTP, SQL drivers, S3 and MLflow each raise their own kinds
        raise UsageError(redact(str(error))[:300]) from None
    return str(run_id)


def _link_versions(
    client: MlflowClient, experiment: str, run_id: str, maker_id: str, title: str
) -> None:
    """Both ways, as far as this user may change the versions."""
    versions = run_versions(client, maker_id)
    if links := ", ".join(version_link(v.name, v.version) for v in versions):
        client.set_tag(run_id, "mlflow.note.content", f"An evaluation of {links}.")
    for version in versions:
        described = with_evaluation(version.description or "", title, experiment, run_id)
        with suppress(MlflowException):
            client.update_model_version(version.name, version.version, described)
