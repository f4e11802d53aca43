"""Finding the options that a request declares on its fields, and filling the fields from them.

A request is a dataclass or a NamedTuple. A field that is annotated with an `Option` is an option.
A field that is annotated with `Nested` is another record, whose options are the request's too.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeVar

from dlatool.errors import UsageError
from dlatool.options import headings
from dlatool.options.option import Given, Option, flag_for

_Record = TypeVar("_Record")


class Nested(NamedTuple):
    """Marks a field as a nested record of options."""

    heading: str = ""  # for the options that name none
    # For a command that takes just some of the record's options: names of options or of records.
    only: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    # By name, the help lines of options that mean something else to this command.
    help: Mapping[str, str] = {}


@functools.cache
def options_of(*records: type) -> tuple[Option, ...]:
    """The options of these records and of those nested in them, in the order of the help."""
    options = [option for record in records for _, option in _declared(record)]
    return tuple(sorted(options, key=lambda option: headings.ORDER.index(option.heading)))


def option_names(*records: type) -> list[str]:
    return [option.name for option in options_of(*records)]


def options_by_name(*records: type) -> dict[str, Option]:
    return {option.name: option for option in options_of(*records)}


def make_record(record: Callable[..., _Record], given: Given, /, **fields: Any) -> _Record:
    """Make a record and those nested in it from the given options. `fields` sets the rest."""
    for name, field_type, marker in _fields(record):
        if name in fields:
            continue
        if isinstance(marker, Nested):
            fields[name] = make_record(field_type, given)
        elif name in given:
            fields[name] = given[name]
    return record(**fields)


def check_needs(record: type, given: Given) -> None:
    """Refuse an option that has nothing to act on: an unused limit would look like a pass."""
    for option in options_of(record):
        missing = [flag_for(name) for name in option.needs if name not in given]
        if missing and option.name in given:
            needed = " and ".join(missing)
            raise UsageError(
                f"{option.flag} needs {needed}", f"Add {needed}, or remove {option.flag}."
            )


def _declared(record: type) -> Iterator[tuple[set[str], Option]]:
    """Yield a record's options and then nested ones, each with the names that select it."""
    fields = list(_fields(record))
    for name, _, marker in fields:
        if isinstance(marker, Option):
            yield {name}, marker._replace(name=name)
    for name, field_type, marker in fields:
        if isinstance(marker, Nested):
            for names, option in _nested_options(field_type, marker):
                yield {name, *names}, option


def _nested_options(record: type, nested: Nested) -> Iterator[tuple[set[str], Option]]:
    for names, option in _declared(record):
        is_wanted = not nested.only or not names.isdisjoint(nested.only)
        if is_wanted and names.isdisjoint(nested.without):
            if not option.heading:
                option = option._replace(heading=nested.heading)
            if nested.only:
                # The command itself supplies what it takes no option for, as `build` does --expect.
                option = option._replace(
                    needs=tuple(name for name in option.needs if name in nested.only)
                )
            if option.name in nested.help:
                option = option._replace(help=nested.help[option.name])
            yield names, option


def _fields(record: Any) -> Iterator[tuple[str, Any, Option | Nested | None]]:
    """Yield each field's name, with the type and the marker in its `Annotated`, if it has one."""
    for base in reversed(record.__mro__):
        for name, annotation in getattr(base, "__annotations__", {}).items():
            if hasattr(annotation, "__metadata__"):
                yield name, annotation.__origin__, annotation.__metadata__[0]
            else:
                yield name, annotation, None
