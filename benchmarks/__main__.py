"""python -m benchmarks NAME [ARGUMENT]... [--record] [--keep DIR]

With --record, what the benchmark prints replaces its entry in results.json. With --keep, trained
models stay in DIR, and serve every benchmark that asks for the same run.
"""

import argparse
import ast
import io
import json
import platform
import re
import runpy
import shlex
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

FOLDER = Path(__file__).parent
RESULTS = FOLDER / "results.json"


class _Echoing(io.StringIO):
    def write(self, text: str) -> int:
        print(text, end="", file=sys.__stdout__, flush=True)
        return super().write(text)


def summaries() -> dict[str, str]:
    files = sorted(file for file in FOLDER.glob("*.py") if not file.name.startswith("_"))
    texts = (ast.get_docstring(ast.parse(file.read_text())) or "" for file in files)
    return {file.stem: text.partition("\n")[0] for file, text in zip(files, texts, strict=True)}


def hardware() -> str:
    import torch

    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    name = torch.cpu.get_capabilities().get("cpu_name") or platform.processor()
    return f"{name}, {torch.backends.cpu.get_cpu_capability()}"


def parsed(printed: str) -> list[Any]:
    """Each JSON object as such, and any other line as text."""
    found: list[Any] = []
    while printed := printed.lstrip():
        entry, end = (line := printed.partition("\n")[0]), len(line)
        if re.match(r"\{", printed):
            with suppress(ValueError):
                entry, end = json.JSONDecoder(parse_float=_rounded).raw_decode(printed)
        found.append(entry)
        printed = printed[end:]
    return found


def _rounded(text: str) -> float:
    return float(f"{float(text):.3g}")


def record(command: str, printed: str) -> None:
    with FileLock(f"{RESULTS}.lock"):
        results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
        results[command] = {"hardware": hardware(), "figures": parsed(printed)}
        RESULTS.write_text(json.dumps(dict(sorted(results.items())), indent=1) + "\n")


def main() -> None:
    known = summaries()
    parser = argparse.ArgumentParser(usage=__doc__, add_help=False, allow_abbrev=False)
    parser.add_argument("--record", action="store_true")
    parser.add_argument("--keep", type=Path)
    options, (name, *words) = (found := parser.parse_known_args())[0], found[1] or [""]
    if name not in known:
        listed = "\n".join(f"  {name:<20}{text}" for name, text in known.items())
        print(f"{__doc__}\n{listed}")
        sys.exit(2 if name not in ("", "-h", "--help") else 0)
    if options.keep:
        from benchmarks.common import runs

        runs.kept = options.keep
    sys.argv = [name, *words]
    with redirect_stdout(printed := _Echoing()):
        # As the real main module, where a process that it spawns looks for its functions.
        runpy.run_module(f"benchmarks.{name}", run_name="__main__", alter_sys=True)
    if options.record:
        record(shlex.join([name, *words]), printed.getvalue())


if __name__ == "__main__":
    main()
