"""A command that refuses a flag given twice, where the parser would keep the last value."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand

from pdeloom.cli.reading_flags import add_reading_help


class StrictCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(args=list(args))
        for flag, count in Counter(given).items():
            if count > 1 and not flag.multiple and not getattr(flag, "is_flag", False):
                ctx.fail(f"{flag.opts[0]} is given {count} times, and takes one value. Keep one.")
        return super().parse_args(ctx, args)

    def format_help(self, ctx: Any, formatter: Any) -> None:
        add_reading_help(self.params)
        super().format_help(ctx, formatter)
