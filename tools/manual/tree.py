"""A command's options as plain records."""

from typing import NamedTuple

import click

from dlatool.cli.command import CommandWithExamples, FieldOption
from dlatool.options import values
from dlatool.service.info.requirements import KEYS

_ARCHS = (72, 75, 80, 86, 87, 89, 90, 100, 110, 120)
# Values to suggest where others are valid too.
_SUGGESTIONS = {
    "arch": ("orin", "xavier", "thor", "native", *(f"sm_{number}" for number in _ARCHS)),
    "require": tuple(f"{key}=" for key in KEYS),
    "max_latency": tuple(f"{name}=" for name in values.STATISTICS),
}


class Flag(NamedTuple):
    """An option, as the manual and the completions need it."""

    names: tuple[str, ...]
    value: str | None  # its placeholder, or None for a switch
    help: str
    choices: tuple[str, ...]
    takes_path: bool

    @property
    def summary(self) -> str:
        """The first sentence of the help line."""
        return self.help.partition(" [default")[0].partition(". ")[0].removesuffix(".")


def context_of(command: click.Command) -> click.Context:
    return click.Context(command, help_option_names=["-h", "--help"])


def flags_by_heading(command: CommandWithExamples) -> dict[str, list[Flag]]:
    context = context_of(command)
    groups = {}
    for heading, options in command.options_by_heading(context).items():
        groups[heading] = [_flag_of(option, context) for option in options]
    return groups


def flags_of(command: CommandWithExamples) -> list[Flag]:
    return [flag for flags in flags_by_heading(command).values() for flag in flags]


def summary_of(command: CommandWithExamples) -> str:
    return command.summary.removesuffix(".")


def _flag_of(option: click.Option, context: click.Context) -> Flag:
    # A letter comes first, then the long flag, and then nvcc's spellings.
    names = sorted(option.opts, key=lambda name: (len(name) > 2, not name.startswith("--")))
    switch = Flag((*names, *option.secondary_opts), None, option.help, (), False)
    if not isinstance(option, FieldOption) or option.is_flag:
        return switch
    value = option.option.value
    return switch._replace(
        value=option.make_metavar(context),
        choices=_SUGGESTIONS.get(option.name, value.choices),
        takes_path=value.is_path,
    )
