"""click commands whose options come from the fields of a request."""

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import click

from dlatool import messages
from dlatool.cli.help import Example, HelpContext, HelpLayout, HelpSection
from dlatool.cli.output import write_stdout
from dlatool.errors import UsageError

if TYPE_CHECKING:
    from dlatool.options.option import Option

_Callback = Callable[[click.Context, click.Parameter, bool], None]


def print_and_exit(text: Callable[[click.Context], str]) -> _Callback:
    """Make the callback of a flag such as --help. click's own would fail on a closed pipe."""

    def callback(context: click.Context, _option: click.Parameter, is_given: bool) -> None:
        if is_given:
            write_stdout(text(context) + "\n")
            context.exit()

    return callback


class CommandWithExamples(click.Command):
    """A command whose help ends with examples."""

    context_class = HelpContext

    def __init__(
        self, *args: Any, examples: str, sections: Sequence[HelpSection] = (), **kwargs: Any
    ) -> None:
        """`examples` has two lines for each: a comment that gives its purpose, and the command."""
        super().__init__(*args, **kwargs)
        lines = [line.strip().removeprefix("# ") for line in examples.strip().splitlines()]
        self.examples = list(map(Example, lines[::2], lines[1::2]))
        self._sections = sections

    @property
    def sections(self) -> Sequence[HelpSection]:
        return self._sections

    @property
    def summary(self) -> str:
        """The first sentence of the description."""
        return (self.help or "").partition("\n")[0]

    def get_help_option(self, ctx: click.Context) -> click.Option | None:
        option = super().get_help_option(ctx)
        if option:
            option.callback = print_and_exit(click.Context.get_help)
        return option

    def options_by_heading(self, context: click.Context) -> dict[str, list[click.Option]]:
        """Group the options as the help and the manual page show them."""
        groups: dict[str, list[click.Option]] = {}
        heading = ""
        for parameter in self.get_params(context):
            # Any other option, such as --help, joins the group before it.
            if isinstance(parameter, FieldOption):
                heading = parameter.option.heading
            if isinstance(parameter, click.Option):
                groups.setdefault(heading or "Options", []).append(parameter)
        return groups

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, options in self.options_by_heading(ctx).items():
            rows = [option.get_help_record(ctx) for option in options]
            with formatter.section(heading):
                formatter.write_dl([row for row in rows if row])

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        assert isinstance(formatter, HelpLayout)
        for section in self.sections:
            formatter.write_section(section)
        with formatter.section("Examples"):
            for example in self.examples:
                formatter.write_example(example)


class CommandGroup(CommandWithExamples, click.Group):
    """The top command, which lists the others in the order that they were added."""

    def __init__(self, *args: Any, aliases: Mapping[str, str], **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.aliases = aliases

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return super().get_command(ctx, self.aliases.get(cmd_name, cmd_name))

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = []
        for name, command in self.commands.items():
            assert isinstance(command, CommandWithExamples)
            rows.append((name, command.summary))
        with formatter.section("Commands"):
            formatter.write_dl(rows)
        super().format_options(ctx, formatter)


class FieldOption(click.Option):
    """A request's option, as click sees it. click only gathers its texts, and `option` parses."""

    def __init__(self, option: "Option") -> None:
        spellings = option.flags.split() or option.spellings
        settings: dict[str, Any] = {"is_flag": True}
        if option.value is not None:
            # With is_flag=False, click would make the value optional, and read -Xptxas -v as two.
            settings = {"multiple": True, "metavar": option.value.placeholder}
        super().__init__(
            [*spellings, option.name], help=option.help, required=option.required, **settings
        )
        self.option = option


class RequestCommand(CommandWithExamples):
    """A command whose options are the fields of its requests.

    Its function gets its arguments, `given` (the parsed options), `output_format`, and `details`
    if it has that flag.
    """

    def __init__(
        self, *args: Any, requests: Sequence[str], has_details: bool = False, **kwargs: Any
    ) -> None:
        """`requests` are named, not imported: every command is defined, and only one is run."""
        super().__init__(*args, **kwargs)
        self._requests = requests
        self._has_details = has_details

    @functools.cached_property
    def options(self) -> Sequence["Option"]:
        from dlatool.cli.presentation import Details, Presentation
        from dlatool.options.fields import options_of

        records = list(map(_import_class, self._requests))
        if self._has_details:
            records.append(Details)
        return options_of(*records, Presentation)

    @functools.cached_property
    def _click_options(self) -> list[FieldOption]:
        return [FieldOption(option) for option in self.options if option.help]

    def get_params(self, ctx: click.Context) -> list[click.Parameter]:
        return [*self._click_options, *super().get_params(ctx)]

    def invoke(self, ctx: click.Context) -> Any:
        given = {}
        for option in self.options:
            gathered = ctx.params.pop(option.name)
            if ctx.get_parameter_source(option.name) != click.core.ParameterSource.COMMANDLINE:
                continue
            if option.value is None:
                given[option.name] = gathered
            else:
                given[option.name] = _parse(option, gathered, ctx)
        if given.pop("verbose", False):
            messages.be_verbose()
        if self._has_details:
            ctx.params["details"] = given.pop("details", False)
        ctx.params["output_format"] = given.pop("format", None)
        ctx.params["given"] = given
        return super().invoke(ctx)


def file_argument(name: str, **settings: Any) -> Callable[[Callable[..., Any]], Any]:
    """Declare an argument that is a path."""

    def not_empty(text: str) -> str:
        if not text:
            raise click.BadParameter("the path is empty; is a shell variable unset?")
        return text

    return click.argument(name, type=not_empty, **settings)


def _import_class(path: str) -> type:
    module, _, name = path.rpartition(".")
    record: type = getattr(importlib.import_module(module), name)
    return record


def _parse(option: "Option", texts: Sequence[str], context: click.Context) -> Any:
    try:
        if not option.many and len(texts) > 1:
            _check_repeats(option, texts)
        return option.parse(texts)
    except UsageError as error:
        error.hint = error.hint or f"See `{context.command_path} --help`."
        raise


def _check_repeats(option: "Option", texts: Sequence[str]) -> None:
    """Let a later setting override an earlier one, but never let one check replace another."""
    last = option.parse(texts)
    if all(option.parse([text]) == last for text in texts):
        return
    if option.is_check:
        raise UsageError(
            f"{option.flag} is given more than once, and only one value can be checked",
            f"Keep one {option.flag}.",
        )
    messages.warn(f"{option.flag} is given more than once; only the last counts")
