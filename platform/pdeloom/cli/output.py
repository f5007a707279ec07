"""What every command shares: `--json`, and errors without tracebacks."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Annotated, Any

import typer
from rich.console import Console

from pdeloom.base.documents import as_json_data
from pdeloom.base.errors import RunError, StoppedError, UsageError, is_out_of_memory
from pdeloom.base.progress import console
from pdeloom.base.storage import redact
from pdeloom.base.threads import thread_settings

JsonFlag = Annotated[
    bool, typer.Option("--json", help="Print one JSON object on stdout, and the rest on stderr.")
]
AllowImport = Annotated[
    list[str] | None,
    typer.Option(metavar="MODULE", help="Let a saved model import this code. Repeatable."),
]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace a file that pdeloom did not write.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Settings to override.", show_default=False),
]


class Output:
    """`show` what a person should read; put in `result` what `--json` should print."""

    def __init__(self) -> None:
        self.result: dict[str, Any] = {}
        self._console = Console(markup=False, highlight=False, emoji=False)
        if not self._console.is_terminal:
            self._console.width = 160

    def show(self, content: Any = "") -> None:
        self._console.print(content, soft_wrap=isinstance(content, str))


@contextmanager
def command(as_json: bool) -> Iterator[Output]:
    """Wrap a command's body, handling --json and errors. Bad input exits 2, a failed run 1."""
    os.environ.update(thread_settings())
    try:
        if as_json:
            with _stdout_to_stderr():
                yield (output := Output())
            print(json.dumps(as_json_data(output.result)))
        else:
            yield Output()
    except (UsageError, RunError, OSError) as error:
        console.print(redact(str(error) if isinstance(error, StoppedError) else f"Error: {error}"))
        raise typer.Exit(1 if isinstance(error, RunError) else 2) from None
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        console.print("Error: out of memory. Ask for a smaller model, grid or number of steps.")
        raise typer.Exit(1) from None


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    # Ray and DeepSpeed write to the descriptor itself, from C and from child processes.
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)
