"""A sweep's whole state: one JSON file per trial. The sampler and ASHA are replayed from it."""

from dataclasses import dataclass
from typing import Literal

from pdeloom.base.settings import Settings
from pdeloom.base.storage import Location
from pdeloom.base.stored import read_header
from pdeloom.sweep.settings import Params
from pdeloom.sweep.space import spell

FORMAT = "pdeloom-trial"
VERSION = 1

State = Literal["running", "finished", "cut", "diverged", "failed"]


class Trial(Settings):
    format: str = FORMAT
    version: int = VERSION
    number: int
    params: Params
    mflop_per_step: float
    state: State = "running"
    # The best validation error so far, and what it was at each of ASHA's cuts.
    score: float | None = None
    rungs: tuple[float | None, ...] = ()
    ms_per_step: float | None = None
    run_id: str | None = None
    model: str | None = None
    error: str | None = None

    @property
    def is_settled(self) -> bool:
        """A failure may be the machine's fault, so a sweep that is run again tries it again."""
        return self.state not in ("running", "failed")

    def headline(self) -> str:
        score = "" if self.score is None or self.state == "running" else f", error {self.score:.4g}"
        cause = f" {self.error}" if self.error else ""
        return f"Trial {self.number} ({spell(self.params)}): {self.state}{score}.{cause}"


@dataclass(frozen=True)
class Ledger:
    folder: Location

    def trials(self) -> list[Trial]:
        stems = (name.removesuffix(".json") for name in (self.folder / "trials").children())
        return [self.read(number) for number in sorted(int(s) for s in stems if s.isdecimal())]

    def read(self, number: int) -> Trial:
        file = self._file(number)
        missing = f"{file} is missing. Restore it, or start another sweep with name=..."
        return Trial.parse(read_header(file, FORMAT, VERSION, missing), str(file))

    def write(self, trial: Trial) -> Trial:
        self._file(trial.number).write(trial.model_dump_json(indent=1).encode())
        return trial

    def _file(self, number: int) -> Location:
        return self.folder / f"trials/{number:04d}.json"
