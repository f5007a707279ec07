"""The `pdeloom` command. Each command imports what it needs when it runs, so help is quick."""

import typer

from pdeloom.cli.generate import generate

app = typer.Typer(
    help="Train neural emulators of time-dependent PDEs.",
    no_args_is_help=True,
    add_completion=False,
    # Rich tracebacks print local variables, which may hold credentials.
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(generate)


@app.callback()
def _group() -> None:
    pass


def main() -> None:
    app(prog_name="pdeloom")
