"""A command's options as plain records."""

from typing import NamedTuple

import click

from dlatool.cli.command import TableOption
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
    names: tuple[str, ...]
    value: str | None  # its placeholder, or None for a switch
    help: str
    choices: tuple[str, ...]
    takes_path: bool

    @property
    def summary(self) -> str:
        return self.help.partition(" [default")[0].partition(". ")[0].removesuffix(".")


def context_of(command: click.Command) -> click.Context:
    return click.Context(command, help_option_names=["-h", "--help"])


def flags_of(command: click.Command) -> list[Flag]:
    context = context_of(command)
    options = [each for each in command.get_params(context) if isinstance(each, click.Option)]
    return [_flag_of(option, context) for option in options]


def _flag_of(option: click.Option, context: click.Context) -> Flag:
    value = option.row.value if isinstance(option, TableOption) else None
    return Flag(
        names=(
            *sorted(option.opts, key=lambda name: (len(name) > 2, not name.startswith("--"))),
            *option.secondary_opts,
        ),
        value=None if option.is_flag else option.make_metavar(context),
        help=option.help,
        choices=_SUGGESTIONS.get(option.name) or (value.choices if value else ()),
        takes_path=bool(value and value.is_path),
    )


def summary_of(command: click.Command) -> str:
    return command.get_short_help_str(limit=100).removesuffix(".")
