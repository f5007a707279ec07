"""`pdeloom sweep`, and the script in jobs/ that is `sweep` with a default config."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Table
from rich.text import Text

from pdeloom.base.errors import UsageError
from pdeloom.cli.output import JsonFlag, command
from pdeloom.cli.train import Data, Words, split_words

if TYPE_CHECKING:
    from pdeloom.sweep.run import SweepResult


def sweep_command(default_config: str | None = None) -> Callable[..., None]:
    def sweep(
        words: Words = None,
        data: Data = None,
        workers: Annotated[int | None, typer.Option(help="How many workers a trial has.")] = None,
        as_json: JsonFlag = False,
    ) -> None:
        """Search for the best settings, and register the winner. Run it again to resume."""
        with command(as_json) as output:
            config, overrides = split_words(words)
            if not (config := config or default_config):
                raise UsageError("Name a config, as in: pdeloom sweep sweep-hre-quick")
            from pdeloom.sweep.request import make_sweep_request
            from pdeloom.training.hardware import keep_freed_memory
            from pdeloom.training.plan import Typed

            keep_freed_memory()
            given = {"data": data, "workers": workers}
            flags = {key: value for key, value in given.items() if value is not None}
            request = make_sweep_request(config, Typed(overrides=overrides, flags=flags))

            from pdeloom.sweep.run import run_sweep
            from pdeloom.tracking.server import ui_hint

            result, fitted = run_sweep(request), request.base.config
            title = (
                f"nRMSE on the validation split, over {fitted.horizon} steps, on the "
                f"stored grid coarsened by {fitted.validation_factor}"
            )
            output.show(_table(result, title))
            for warning in result.warnings():
                output.show(f"Warning: {warning}")
            shares = ", ".join(f"{key} {share:.0%}" for key, share in result.importances.items())
            output.show(f"Importance:  {shares or 'too few trials to tell'}")
            output.show(f"Model:       {result.front[-1].model}")
            output.show(f"Registered:  {result.registered or 'no, for the reason above'}")
            output.show(f"Picture:     {result.picture}")
            output.show(f"Table:       {result.table}")
            output.show(f"Browse runs: {ui_hint(result.run_id)}")
            rows = {t.number: t.model_dump(exclude={"format", "version"}) for t in result.trials}
            output.result = {
                "run_id": result.run_id,
                "trials": list(rows.values()),
                "best": rows[result.front[-1].number] | {"registered": result.registered},
                "pareto": [trial.number for trial in result.front],
                "solvers": [solver._asdict() for solver in result.solvers],
                "persistence": result.persistence,
                "warnings": result.warnings(),
                "importances": result.importances,
                "factor": fitted.validation_factor,
                "steps": fitted.horizon,
                "picture": str(result.picture),
                "table": str(result.table),
            }

    return sweep


def _table(result: "SweepResult", title: str) -> Table:
    from pdeloom.sweep.space import spell_value

    table = Table(title=title, title_justify="left")
    for heading in ("trial", *result.trials[0].params, "error", "MFLOP/step", "ms/step"):
        table.add_column(Text(heading), justify="right", overflow="fold")
    table.add_column("outcome")
    outcomes = {t.number: "Pareto front" for t in result.front} | {
        result.front[-1].number: "winner"
    }
    for trial in sorted(result.trials, key=lambda t: (t.score is None, t.score)):
        figures = (trial.score, trial.mflop_per_step, trial.ms_per_step)
        table.add_row(
            str(trial.number),
            *(Text(spell_value(value)) for value in trial.params.values()),
            *("-" if figure is None else f"{figure:.4g}" for figure in figures),
            outcomes.get(trial.number, trial.state),
        )
    blanks = [""] * (1 + len(result.trials[0].params))
    for name, score, cost in result.solvers:
        table.add_row(*blanks, f"{score:.4g}", "-", f"{cost:.4g}", name)
    table.add_row(*blanks, f"{result.persistence:.4g}", "-", "-", "persistence")
    return table
