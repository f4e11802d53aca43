"""click commands made from the table of options, whose help ends with examples."""

from collections.abc import Callable, Sequence
from typing import Any

import click

from dlatool import messages
from dlatool.cli.output import COMMON, write_stdout
from dlatool.errors import UsageError
from dlatool.options.option import Option

# How the flags start that say what a result is held to.
_CHECKS = ("--min-", "--max-", "--labels", "--baseline")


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
    def __init__(self, *args: Any, examples: str, **kwargs: Any) -> None:
        """Each example is a comment on what it does, and then its command line."""
        super().__init__(*args, **kwargs)
        self.examples = [line.strip() for line in examples.strip().splitlines()]

    def get_help_option(self, ctx: click.Context) -> click.Option | None:
        option = super().get_help_option(ctx)
        if option:
            option.callback = printing(click.Context.get_help)
        return option

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Examples"):
            formatter.write("".join(f"  {line}\n" for line in self.examples))


class GroupWithExamples(WithExamples, click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


class TableOption(click.Option):
    """click only gathers its texts. The table's own row reads them."""

    def __init__(self, row: Option, required: bool) -> None:
        super().__init__(
            [*row.flags.split(), row.name],
            # Told False, click would let the value be left out, and take -Xptxas -v for two flags.
            is_flag=row.value is None or None,
            multiple=row.value is not None,
            metavar=row.value.placeholder if row.value else None,
            help=row.help,
            required=required,
        )
        self.row = row


class FromTable(WithExamples):
    """Its function gets its arguments, and `given`: the options that are on the command line."""

    def __init__(
        self, *args: Any, options: Sequence[Option], required: Option | None = None, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._rows, self._required = (*options, *COMMON), required

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        """Made on first use, since every command is defined at each start and just one is run."""
        if not any(isinstance(each, TableOption) for each in self.params):
            self.params += [TableOption(row, row is self._required) for row in self._rows]
        return super().get_params(ctx)

    def invoke(self, ctx: click.Context) -> Any:
        given = {}
        for row in self._rows:
            texts = ctx.params.pop(row.name)
            if ctx.get_parameter_source(row.name) == click.core.ParameterSource.COMMANDLINE:
                given[row.name] = self._parsed(row, texts, ctx) if row.value else texts
        if given.pop("verbose", False):
            messages.be_verbose()
        ctx.params |= {"output_format": given.pop("format", None), "given": given}
        return super().invoke(ctx)

    def _parsed(self, row: Option, texts: Any, context: click.Context) -> Any:
        try:
            if not row.many and len(texts) > 1:
                _check_repeats(row, texts)
            return row.parse(texts)
        except UsageError as error:
            error.hint = error.hint or f"See `{context.command_path} --help`."
            raise


def _check_repeats(row: Option, texts: Sequence[str]) -> None:
    """A later setting overrides an earlier one, but a check must not be dropped so."""
    last = row.parse(texts)
    if all(row.parse([text]) == last for text in texts):
        return
    if row.flag.startswith(_CHECKS):
        raise UsageError(
            f"{row.flag} is given more than once, and only one can be checked",
            f"Keep one {row.flag}.",
        )
    messages.warn(f"{row.flag} is given more than once; only the last counts")


def file_argument(name: str, **settings: Any) -> Callable[[Callable[..., Any]], Any]:
    def not_empty(text: str) -> str:
        if not text:
            raise click.BadParameter("it is empty; is a variable unset?")
        return text

    return click.argument(name, type=not_empty, **settings)
