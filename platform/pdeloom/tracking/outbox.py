"""Records bound for MLflow. They wait on disk, so that its being down stalls and loses nothing."""

import hashlib
import json
import time
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, RunTag
from mlflow.exceptions import MlflowException

from pdeloom.base.home import home
from pdeloom.base.progress import console
from pdeloom.base.storage import Location, redact
from pdeloom.tracking.registry import register
from pdeloom.tracking.server import is_denied, root_cause, tracking_uri

Record = dict[str, Any]


def outboxes() -> Path:
    """The folder with an outbox for each run of the current tracking store."""
    store = hashlib.sha256(redact(tracking_uri()).encode()).hexdigest()[:12]
    return home() / "outbox" / store


class Outbox:
    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self._client, self.run_id = client, run_id
        self.folder = outboxes() / run_id
        self.folder.mkdir(parents=True, exist_ok=True)
        # Held by the process that drives the run, and freed by the system if that dies.
        self.lock = FileLock(self.folder / "lock", timeout=0, thread_local=False)
        self._recorded: dict[str, set[int]] = {}
        self._number = max((int(file.stem) for file in self.waiting()), default=0)

    def post(self, kind: str, **content: Any) -> None:
        self._number += 1
        record = {"kind": kind, "time": round(time.time() * 1000), **content}
        Location(str(self.folder / f"{self._number:012d}.json")).write(json.dumps(record).encode())

    def waiting(self) -> list[Path]:
        return sorted(self.folder.glob("[0-9]*.json"))

    def deliver(self) -> None:
        """Send the records in order. One that fails stays, and sending it twice does no harm.

        One that can never arrive is dropped and named, so that it holds up none after it.
        """
        records = [(file, json.loads(file.read_bytes())) for file in self.waiting()]
        for kind, group in groupby(records, key=lambda item: item[1]["kind"]):
            files, contents = zip(*group, strict=True)
            for batch in [contents] if kind == "metrics" else [(one,) for one in contents]:
                try:
                    self._send_metrics(batch) if kind == "metrics" else self._send(batch[0])
                except MlflowException as error:
                    if error.error_code != "INVALID_PARAMETER_VALUE" and not (
                        kind == "model" and is_denied(error)
                    ):
                        raise
                    self._give_up(batch[0], error)
            for file in files:
                file.unlink()

    def _give_up(self, record: Record, error: Exception) -> None:
        kept = f" It is still at {record['uri']}." if record["kind"] == "model" else ""
        told = (
            f"MLflow refuses the {record['kind']} of run {self.run_id} ({root_cause(error)}).{kept}"
        )
        console.print(told)
        with suppress(MlflowException):
            self._client.set_tag(self.run_id, f"pdeloom.undelivered.{record['kind']}", told)

    def _send_metrics(self, records: tuple[Record, ...]) -> None:
        # A run that falls back to a checkpoint repeats steps, and MLflow would store both.
        new = {
            (key, record["step"]): Metric(key, value, record["time"], record["step"])
            for record in records
            for key, value in record["values"].items()
            if record["step"] not in self._steps(key)
        }
        if new:
            self._client.log_batch(self.run_id, metrics=list(new.values()))
        for key, step in new:
            self._recorded[key].add(step)

    def _steps(self, key: str) -> set[int]:
        if key not in self._recorded:
            history = self._client.get_metric_history(self.run_id, key)
            self._recorded[key] = {metric.step for metric in history}
        return self._recorded[key]

    def _send(self, record: Record) -> None:
        client, run_id = self._client, self.run_id
        match record["kind"]:
            case "tags":
                client.log_batch(run_id, tags=[RunTag(*tag) for tag in record["tags"].items()])
            case "artifact":
                source = Location.of(record["uri"])
                with TemporaryDirectory() as folder:
                    (copy := Path(folder) / source.name).write_bytes(source.read())
                    client.log_artifact(run_id, str(copy))
            case "model":
                register(client, run_id, record["name"], Location.of(record["uri"]))
            case "status":
                client.set_terminated(run_id, record["status"], record["time"])
