"""What a case is made of: an option, a command line for it to act on, and where the act shows."""

import json
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Run:
    """All that can be seen of one command."""

    code: int
    stdout: str
    stderr: str
    files: dict[str, bytes]  # those written under out/
    ledger: list[str]  # what the doubles recorded


class ExitCodes(NamedTuple):
    without: int
    given: int


# What the option does to the exit code.
FAILS, PASSES = ExitCodes(0, 1), ExitCodes(1, 0)


@dataclass(frozen=True)
class Case:
    """`line` is run with `option`, and again with `versus` in its place."""

    option: str
    line: str
    # The part of a run that the option must change, where both runs succeed; or their exit codes.
    shows: Callable[[Run], object] | ExitCodes
    versus: str = ""
    doubles: dict | None = None  # to run it on the doubles, with these settings
    # Options that share one slow run. Each one's `shows` must tell it from the rest.
    beside: tuple[str, ...] = ()
    marks: tuple = ()

    @property
    def flag(self):
        return shlex.split(self.option)[0].partition("=")[0]


def stdout(run):
    return run.stdout


def file_names(run):
    return sorted(run.files)


def written(name):
    return lambda run: run.files[name]


def reported(path):
    """A part of the report, such as kernel.name. Choose a result, not an echo of the option."""

    def part(run):
        found = json.loads(run.stdout)
        for key in path.split("."):
            found = found[int(key)] if isinstance(found, list) else found.get(key)
        return found

    return part


def recorded(start):
    """The doubles' entries that start so, in no order, since threads make them."""
    return lambda run: sorted(entry for entry in run.ledger if entry.startswith(start))


def last_recorded(start):
    return lambda run: recorded(start)(run)[-1]


def passed_to(tool, argument):
    """Whether -v logs a call of `tool` with that argument."""
    call = re.compile(rf"^dlatool: \S*{tool}\b.*{re.escape(argument)}", re.MULTILINE)
    return lambda run: bool(call.search(run.stderr))
