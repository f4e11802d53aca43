"""A click command whose help ends with examples."""

from collections.abc import Sequence
from typing import Any

import click


class WithExamples(click.Command):
    def __init__(self, *args: Any, examples: Sequence[tuple[str, str]], **kwargs: Any) -> None:
        """Each example is what it does, and its command line."""
        super().__init__(*args, **kwargs)
        self.examples = examples

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            for purpose, line in self.examples:
                formatter.write(f"  # {purpose}\n  {line}\n")


class GroupWithExamples(WithExamples, click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)
