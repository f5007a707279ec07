"""What a sweep found, for the terminal, for MLflow's page and for programs."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import optuna

from pdeloom.base.storage import Location
from pdeloom.sweep.importance import rank_key, trials_needed
from pdeloom.sweep.report import pareto_front
from pdeloom.sweep.seeds import Leader, verdict
from pdeloom.sweep.solvers import SolverScore
from pdeloom.sweep.space import format_value
from pdeloom.sweep.study import Trial
from pdeloom.training.config import ResolvedConfig

if TYPE_CHECKING:
    from ray.tune import ResultGrid

# Of persistence's error: a model that has learned nothing may be this close to it.
_AS_GOOD = 0.99


@dataclass(frozen=True)
class SweepResult:
    run_id: str
    config: ResolvedConfig
    study: optuna.Study
    storage_url: str
    # Of the trials that this command ran under Ray Tune.
    result_grid: "ResultGrid | None"
    trials: list[Trial]
    repeats: list[Trial]
    # The winner first.
    leaders: list[Leader]
    solvers: list[SolverScore]
    persistence: float
    importances: dict[str, float]
    table: Location
    picture: Location
    heatmap: Location | None
    registered: str | None

    @property
    def winner(self) -> Trial:
        return self.leaders[0].trial

    @property
    def title(self) -> str:
        return score_title(self.config)

    def warnings(self) -> list[str]:
        if float(self.winner.score or 0) < _AS_GOOD * self.persistence:
            return []
        return [
            "No trial beats persistence, so this ranking says little. Train for more steps, import "
            "any forcing or geometry as an input, or try another model."
        ]

    def importance_line(self) -> str:
        shares = ", ".join(f"{key} {share:.0%}" for key, share in self.importances.items())
        return shares or f"not estimated from fewer than {trials_needed(self.trials)} trials"

    def rows(self) -> list[tuple[Trial | None, list[str]]]:
        """A table's heading and rows: the trials from best to worst, then the baselines."""
        keys, front = list(self.trials[0].params), pareto_front(self.trials)
        rows: list[tuple[Trial | None, list[str]]] = [
            (None, ["trial", *keys, "error", "MFLOP/step", "ms/step", "outcome"])
        ]
        for trial in sorted(self.trials, key=rank_key):
            outcome = "Pareto front" if trial in front else str(trial.state)
            if trial.state == "cut" and trial.cut_at:
                outcome = f"cut at step {trial.cut_at}"
            cells = [str(trial.number), *map(format_value, trial.params.values())]
            cells += map(_figure, (trial.score, trial.mflop_per_step, trial.ms_per_step))
            rows.append((trial, [*cells, "winner" if trial == self.winner else outcome]))
        for name, score, cost in [*self.solvers, ("persistence", self.persistence, None)]:
            rows.append((None, [*[""] * (1 + len(keys)), _figure(score), "-", _figure(cost), name]))
        return rows

    def seed_lines(self) -> list[str]:
        return [
            f"Trial {leader.trial.number} has errors of {', '.join(map(_figure, leader.scores))} "
            f"by seed, with a mean of {leader.mean:.4g}"
            for leader in self.leaders
            if len(leader.scores) > 1
        ]

    def summary(self) -> dict[str, Any]:
        return {
            "run_id": self.run_id,
            "study": {"storage": self.storage_url, "name": self.study.study_name},
            "trials": [_entry(trial) for trial in self.trials],
            "best": _entry(self.winner) | {"registered": self.registered},
            "pareto": [trial.number for trial in pareto_front(self.trials)],
            "repeats": [_entry(trial) | {"repeat_of": trial.repeat_of} for trial in self.repeats],
            "leaders": [
                {"number": leader.trial.number, "scores": leader.scores, "mean": leader.mean}
                for leader in self.leaders
            ],
            "verdict": verdict(self.leaders),
            "solvers": [solver._asdict() for solver in self.solvers],
            "persistence": self.persistence,
            "warnings": self.warnings(),
            "importances": self.importances,
            "factor": self.config.validation_factor,
            "steps": self.config.horizon,
            "picture": str(self.picture),
            "heatmap": self.heatmap and str(self.heatmap),
            "table": str(self.table),
        }


def score_title(config: ResolvedConfig) -> str:
    factor = config.validation_factor or 1
    grid = f"the stored grid coarsened by {factor}" if factor > 1 else "the stored grid"
    return f"Validation nRMSE over {config.horizon} steps, on {grid}"


def _entry(trial: Trial) -> dict[str, Any]:
    return trial.model_dump(exclude={"folder", "retry_of", "repeat_of"})


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:.4g}"
