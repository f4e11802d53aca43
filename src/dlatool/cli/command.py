"""A click command whose help ends with examples."""

from collections.abc import Callable, Sequence
from typing import Any

import click

from dlatool.cli.output import write_stdout


def printing(
    text: Callable[[click.Context], str],
) -> Callable[[click.Context, click.Parameter, bool], None]:
    """The callback of a flag such as --help. click's own would not survive a closed pipe."""

    def callback(context: click.Context, _option: click.Parameter, is_given: bool) -> None:
        if is_given:
            write_stdout(text(context) + "\n")
            context.exit()

    return callback


class WithExamples(click.Command):
    def __init__(self, *args: Any, examples: Sequence[tuple[str, str]], **kwargs: Any) -> None:
        """Each example is what it does, and its command line."""
        super().__init__(*args, **kwargs)
        self.examples = examples

    def get_help_option(self, ctx: click.Context) -> click.Option | None:
        option = super().get_help_option(ctx)
        if option:
            option.callback = printing(click.Context.get_help)
        return option

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            for purpose, line in self.examples:
                formatter.write(f"  # {purpose}\n  {line}\n")


class GroupWithExamples(WithExamples, click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)
