"""A command's options as plain records."""

from typing import NamedTuple

import click

from dlatool.cli import values
from dlatool.cli.link import ARCH_NAMES
from dlatool.service.info.requirements import KEYS

# Values to suggest where others are valid too.
_SUGGESTIONS = {
    "arch": ARCH_NAMES,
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
    return [
        Flag(
            names=(
                *sorted(option.opts, key=lambda name: (len(name) > 2, not name.startswith("--"))),
                *option.secondary_opts,
            ),
            value=None if option.is_flag else option.make_metavar(context),
            help=option.help,
            choices=tuple(
                map(str, _SUGGESTIONS.get(option.name) or getattr(option.type, "choices", ()))
            ),
            takes_path=option.type in (values.PATH, values.SEARCH_FOLDER),
        )
        for option in options
    ]


def summary_of(command: click.Command) -> str:
    return command.get_short_help_str(limit=100).removesuffix(".")
