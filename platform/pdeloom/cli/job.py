"""Running one command as a script, for `ray job submit`."""

from collections.abc import Callable

import typer


def run_job(function: Callable[..., None]) -> None:
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.command()(function)
    app()
