"""`pdeloom sweep`, and the script in jobs/ that is `sweep` with a default config."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Table
from rich.text import Text

from pdeloom.base.errors import UsageError
from pdeloom.cli.output import AllowImport, JsonFlag, command
from pdeloom.cli.train import Data, Words, split_words

if TYPE_CHECKING:
    from pdeloom.sweep.result import SweepResult


def sweep_command(default_config: str | None = None) -> Callable[..., None]:
    def sweep(
        words: Words = None,
        data: Data = None,
        workers: Annotated[int | None, typer.Option(help="How many workers a trial has.")] = None,
        resume: Annotated[
            str | None,
            typer.Option(metavar="RUN_ID", help="Go on with this sweep, with its stored config."),
        ] = None,
        allow_import: AllowImport = None,
        as_json: JsonFlag = False,
    ) -> None:
        """Search for the best settings, and register the winner. Run it again to resume."""
        with command(as_json) as output:
            config, overrides = split_words(words)
            if config and resume:
                raise UsageError(f"--resume uses the sweep's stored config. Leave out '{config}'.")
            if not (config or default_config or resume):
                raise UsageError("Name a config, as in: pdeloom sweep sweep-hre-quick")
            from pdeloom.sweep.request import make_sweep_request
            from pdeloom.training.hardware import keep_freed_memory
            from pdeloom.training.plan import UserOverrides

            keep_freed_memory()
            given = {"data": data, "workers": workers}
            flags = {key: value for key, value in given.items() if value is not None}
            typed = UserOverrides(overrides=overrides, flags=flags)
            request = None if resume else make_sweep_request(config or str(default_config), typed)

            from pdeloom.sweep.resume import named_sweep
            from pdeloom.sweep.run import run_sweep
            from pdeloom.tracking.server import connect

            if request:
                result = run_sweep(request)
            else:
                named = named_sweep(connect(), str(resume), typed, allow_import or ())
                result = run_sweep(named.request, named)
            output.show(_table(result))
            for line in _lines(result):
                output.show(line)
            output.result = result.summary()

    return sweep


def _table(result: "SweepResult") -> Table:
    (_, heading), *rows = result.rows()
    table = Table(title=result.title, title_justify="left")
    for name in heading[:-1]:
        table.add_column(Text(name), justify="right", overflow="fold")
    table.add_column(heading[-1])
    for _, cells in rows:
        table.add_row(*map(Text, cells))
    return table


def _lines(result: "SweepResult") -> Iterator[str]:
    from pdeloom.sweep.database import dashboard_command
    from pdeloom.sweep.seeds import verdict
    from pdeloom.tracking.server import ui_hint

    yield from (f"Warning: {warning}" for warning in result.warnings())
    yield from (f"Seeds:       {line}" for line in result.seed_lines())
    yield f"Verdict:     {verdict(result.leaders)}"
    yield f"Importance:  {result.importance_line()}"
    yield f"Model:       {result.winner.model}"
    yield f"Registered:  {result.registered or 'no, for the reason above'}"
    if result.heatmap:
        yield f"Heat map:    {result.heatmap}"
    yield f"Picture:     {result.picture}"
    yield f"Table:       {result.table}"
    yield f"Study:       {dashboard_command(result.storage_url)}"
    yield f"Browse runs: {ui_hint(result.run_id)}"
