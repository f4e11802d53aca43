"""The one handler that turns any outcome into an exit code."""

import os
import warnings
from collections.abc import Sequence

from dlatool import errors, messages
from dlatool.cli.output import requested_format, show_error, values_after

# Pillow and NumPy warn of oddities in files that we go on to read, or to refuse in our own words.
_READERS_OF_FILES = r"PIL\.|numpy\.lib|dlatool\.data|<unknown>"


def run_command(arguments: Sequence[str]) -> int:
    warnings.filterwarnings("ignore", module=_READERS_OF_FILES)
    with messages.on_stderr():
        try:
            return _run(arguments)
        except (Exception, KeyboardInterrupt) as raised:
            error = errors.explain(raised)
            show_error(error, requested_format(arguments))
            if "test" in arguments[:1]:
                _record_in_junit(error, arguments)
            return error.exit_code


def _run(arguments: Sequence[str]) -> int:
    for start in (["link"], ["--", "link"]):
        if list(arguments[: len(start)]) == start:
            from dlatool.cli.link import CommandLine, run_link

            line = CommandLine(arguments[len(start) :])
            if not line.wants_help:
                run_link(line)
                return 0
            arguments = ["link", "--help"]
    from dlatool.cli.tree import run_tree

    return run_tree(arguments)


def _record_in_junit(error: errors.DlatoolError, arguments: Sequence[str]) -> None:
    """Found without click, which may be what refused the command line."""
    from dlatool.service.test.junit import replace_old_results

    for path in values_after("--junit", arguments)[-1:]:
        others = (each for each in arguments[1:] if each != path and os.path.isfile(each))
        replace_old_results(path, error, next(others, "dlatool test"))
