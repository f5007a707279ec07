"""`pdeloom predict`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from pdeloom.base.errors import UsageError
from pdeloom.base.progress import Progress, console
from pdeloom.cli.evaluate import Allow, AsSource, Model, allowed
from pdeloom.cli.output import AllowImport, JsonFlag, Overwrite, command
from pdeloom.cli.reading_flags import with_reading_flags


@with_reading_flags
def predict(
    model: Model,
    input_: Annotated[
        str, typer.Option("--input", metavar="FILE", help="The history: a file or a dataset.")
    ],
    out: Annotated[str, typer.Option(metavar="FILE", help="An .npz, .nc or .pvd file to write.")],
    flags: dict[str, Any],
    steps: Annotated[int | None, typer.Option(min=1, help="Default: the model's horizon.")] = None,
    source: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which source the history is of.")
    ] = None,
    as_source: AsSource = None,
    allow: Allow = None,
    resolution: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Points along x. Default: the model's finest."),
    ] = None,
    interval: Annotated[
        float | None,
        typer.Option(metavar="LEVEL", help="Also write error bands that cover this share, as 0.9."),
    ] = None,
    split: Annotated[str | None, typer.Option(help="A dataset's split. Default: test.")] = None,
    trajectory: Annotated[int, typer.Option(min=0, help="Which one, if there are several.")] = 0,
    start: Annotated[
        int | None,
        typer.Option(
            min=0,
            metavar="FRAME",
            help="The history's first frame. Default: a file's last frames, a dataset's first.",
        ),
    ] = None,
    overwrite: Overwrite = False,
    allow_import: AllowImport = None,
    as_json: JsonFlag = False,
) -> None:
    """Predict the frames that follow a history, and write them with their coordinates."""
    with command(as_json) as output:
        from pdeloom.base.cuda import cuda_problem
        from pdeloom.base.outputs import Outputs
        from pdeloom.base.storage import Location
        from pdeloom.emulator.emulator import check_steps
        from pdeloom.importers.containers.snapshot_arrays import need_pyvista
        from pdeloom.importers.options import ImportOptions
        from pdeloom.importers.times.dates import format_time
        from pdeloom.loading import load
        from pdeloom.prediction.forecast import forecast
        from pdeloom.prediction.input_history import read_start
        from pdeloom.prediction.paraview import write_series
        from pdeloom.prediction.start import HistoryChoice
        from pdeloom.prediction.writing import writer_for

        origin, target = Location.of(input_), Location.of(out)
        write = None if target.name.lower().endswith(".pvd") else writer_for(target)
        if write is None:
            need_pyvista(f"Writing {target}")
        options = ImportOptions.parse(flags, "predict")
        check_steps(steps or 1)
        if target.uri.startswith(f"{origin.uri}/"):
            raise UsageError(f"--out {target} would write over the input. Choose another place.")
        (outputs := Outputs([origin, model], overwrite)).claim(target)
        emulator = load(model, "cpu" if cuda_problem() else "cuda", allow_import or ())
        choice = HistoryChoice(source, as_source, split, trajectory, start, steps, allowed(allow))
        history = read_start(emulator, origin, choice, options, console.print)
        result = forecast(emulator, history, resolution, interval)
        counted = replace(result, frames=_counted(result.frames, len(result.times)))
        if write is None:
            write_series(counted, target, outputs)
        else:
            with outputs.create(target) as file:
                write(counted, file, Path(target.uri).parent if target.is_local else None)
        fields, (first, last) = result.description.field_names, result.times[[0, -1]].tolist()
        span = " to ".join(format_time(time, result.description.clock) for time in (first, last))
        for warning in result.warnings:
            output.show(f"Warning: {warning}")
        output.show(
            f"Wrote {len(result.times)} frames of {', '.join(fields)} on "
            f"{list(result.description.grid.shape)}, t = {span}, to {target}"
        )
        output.result = {
            "out": str(target),
            "source": history.source,
            "fields": list(fields),
            "shape": list(result.shape),
            "times": [first, last],
            "interval": result.interval and result.interval.level,
            "warnings": result.warnings,
        }


def _counted(frames: Iterator[Any], total: int) -> Iterator[Any]:
    with Progress("step", total) as bar:
        for step, frame in enumerate(frames, 1):
            yield frame
            bar.update(step)
