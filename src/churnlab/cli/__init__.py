"""The command-line application. Each command is a module that imports its libraries lazily, to start quickly."""

from collections import Counter
from typing import Annotated, Any

from typer import Exit, Option, Typer
from typer.core import TyperCommand, TyperOption

from churnlab.cli.compare import compare
from churnlab.cli.init import init
from churnlab.cli.keep import keep
from churnlab.cli.review import review
from churnlab.cli.score import score
from churnlab.cli.sweep import sweep
from churnlab.cli.upgrade import upgrade
from churnlab.core.exceptions import ChurnlabError
from churnlab.core.terminal import run_as_program


class Command(TyperCommand):
    """A command that rejects a repeated single-value option. By default, Typer silently keeps the last value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, parameters = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(parameters).items():
            if count > 1 and isinstance(option, TyperOption) and not (option.multiple or option.is_flag):
                raise ChurnlabError(
                    f"{option.opts[0]} is given {count} times, but takes one value. Give it once.",
                    code="repeated-option",
                )
        return super().parse_args(ctx, args)


app = Typer(
    help="Who is leaving, and why: a readable, reproducible churn model on DVC.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (init, score, review, sweep, compare, keep, upgrade):
    app.command(cls=Command)(command)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(version("churnlab"))
        raise Exit


@app.callback()
def _define_global_options(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    pass


def main() -> None:
    with run_as_program():
        app(prog_name="churnlab")
