"""The `pdeloom` command. Each command imports what it needs when it runs, so help is quick."""

import typer

from pdeloom.cli.bench import bench
from pdeloom.cli.check import check
from pdeloom.cli.compare import compare
from pdeloom.cli.doctor import doctor
from pdeloom.cli.evaluate import evaluate
from pdeloom.cli.export import export
from pdeloom.cli.generate import generate
from pdeloom.cli.import_ import import_
from pdeloom.cli.inspect import inspect
from pdeloom.cli.lineage import lineage
from pdeloom.cli.predict import predict
from pdeloom.cli.presets import presets
from pdeloom.cli.sweep import sweep_command
from pdeloom.cli.tracking import sync, ui
from pdeloom.cli.train import train_command

app = typer.Typer(
    help="Train neural emulators of time-dependent PDEs.",
    no_args_is_help=True,
    add_completion=False,
    # Rich tracebacks print local variables, which may hold credentials.
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(generate)
app.command("import")(import_)
app.command()(inspect)
app.command()(export)
app.command()(train_command())
app.command()(sweep_command())
app.command()(presets)
app.command()(bench)
app.command()(check)
app.command()(evaluate)
app.command()(compare)
app.command()(predict)
app.command()(lineage)
app.command()(ui)
app.command()(sync)
app.command()(doctor)


def main() -> None:
    app(prog_name="pdeloom")
