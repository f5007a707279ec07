"""`pdeloom check`."""

from itertools import groupby
from typing import Annotated

import typer

from pdeloom.cli.output import JsonFlag, Overrides, command
from pdeloom.cli.train import Data


def check(
    model: Annotated[str, typer.Argument(help="my_package.module:Class, or a config.")],
    overrides: Overrides = None,
    data: Data = None,
    as_json: JsonFlag = False,
) -> None:
    """Try a model's shapes, gradients, saving and loading, on several grids or on your data's."""
    with command(as_json) as output:
        from pdeloom.base.source_code import REFERENCE
        from pdeloom.launch.request import request_for
        from pdeloom.training import check as checks
        from pdeloom.training.config_files import read_config
        from pdeloom.training.plan import UserOverrides

        words, flags = tuple(overrides or ()), {"data": data} if data else {}
        if REFERENCE.fullmatch(model):
            model, words = "lnop-quick", (f"model.type={model}", *words)
        typed = UserOverrides(overrides=words, flags=flags)
        config, cases = read_config(model, typed), checks.usual_cases()
        if data:
            request = request_for(config, typed)
            sources = [outline.description for entry in request.data for outline in entry.outlines]
            config, cases = request.config, {", ".join(data): sources}
        findings = list(checks.check(config, cases))
        for case, found in groupby(findings, lambda finding: finding.data):
            *passed, last = found
            if last.outcome == "passed":
                output.show(f"{case}: passed {', '.join(f.check for f in [*passed, last])}")
            else:
                output.show(f"{case}: {last.check} {last.outcome.upper()}. {last.message}")
        failed = any(finding.outcome == "failed" for finding in findings)
        output.result = {"passed": not failed, "findings": [f._asdict() for f in findings]}
    if failed:
        raise typer.Exit(1)
