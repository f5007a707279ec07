"""`pdeloom doctor`."""

from typing import Annotated

import typer

from pdeloom.cli.output import JsonFlag, command


def doctor(
    workers: Annotated[int | None, typer.Option(min=1, help="How many workers to try.")] = None,
    wait: Annotated[
        int | None, typer.Option(min=0, help="Seconds to wait for a cluster to grow.")
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Check storage, tracking, every node and a short training run. Exits 1 if any fails."""
    with command(as_json) as output:
        from pdeloom.launch.doctor import run_checks

        checks, wait_seconds = [], "auto" if wait is None else wait
        asked = {"workers": workers or "auto", "wait_for_workers": wait_seconds, "device": device}
        for check in run_checks(asked):
            output.show(f"{'ok' if check.passed else 'FAILED':7}{check.name}: {check.detail}")
            checks.append(check)
        healthy = all(check.passed for check in checks)
        output.result = {"ok": healthy, "checks": [check._asdict() for check in checks]}
    if not healthy:
        raise typer.Exit(1)
