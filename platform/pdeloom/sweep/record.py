"""What storage holds about a sweep beside its study: enough to find it again and go on."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, Self

from pdeloom.base.errors import UsageError
from pdeloom.base.settings import Settings
from pdeloom.base.source_code import code_digest
from pdeloom.base.storage import Location, redact
from pdeloom.base.stored import read_header
from pdeloom.data.dataset import Dataset
from pdeloom.sweep.request import SweepRequest
from pdeloom.sweep.settings import EXTENSIBLE, named_code

FORMAT, VERSION, FILE_NAME = "pdeloom-sweep", 1, "sweep.json"


class SweepRecord(Settings):
    format: str = FORMAT
    version: int = VERSION
    # Its folder's name, which is the id of its first MLflow run, and the id of its present one.
    id: str
    run_id: str
    # Equal for the commands that mean this sweep.
    identity: str
    digests: list[str]
    # The sweep's settings and the training config that its trials start from.
    config: dict[str, Any]
    # It keeps the settings that it began with, whatever their defaults are now.
    from_version_2: bool = False

    @classmethod
    def read(cls, folder: Location) -> Self:
        file = folder / FILE_NAME
        return cls.parse(read_header(file, FORMAT, VERSION, f"{file} is missing."), str(file))

    def write(self, storage: Location) -> None:
        text = redact(self.model_dump_json(indent=1))
        (sweep_folder(storage, self.id) / FILE_NAME).write(text.encode())


def sweep_folder(storage: Location, sweep_id: str) -> Location:
    return storage / f"sweeps/{sweep_id}"


def stored_records(storage: Location) -> Iterator[SweepRecord]:
    for name in (storage / "sweeps").children():
        # A sweep that cannot be read, such as a later release's, must not stop all others.
        with suppress(UsageError):
            yield SweepRecord.read(sweep_folder(storage, name))


def identity_of(request: SweepRequest, datasets: Sequence[Dataset], experiment: str) -> str:
    decisive = [
        request.base.config.decisive(),
        request.settings.model_dump(mode="json", exclude=EXTENSIBLE),
        [dataset.digest for dataset in datasets],
        experiment,
    ]
    if varied := named_code(request.settings.space):
        decisive.append(code_digest(varied))
    return hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()[:16]
