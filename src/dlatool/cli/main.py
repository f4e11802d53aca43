"""The one handler that turns any outcome into an exit code."""

import os
import warnings
from collections.abc import Sequence

from dlatool import errors, messages
from dlatool.cli.output import requested_format, show_error, values_after

# Pillow and NumPy warn of oddities in files that we go on to read, or to refuse in our own words.
_READERS_OF_FILES = r"PIL\.|numpy\.lib|dlatool\.data|<unknown>"


def run_command(arguments: Sequence[str]) -> int:
    """Run a command line, print any error, and return the exit code."""
    warnings.filterwarnings("ignore", module=_READERS_OF_FILES)
    with messages.on_stderr():
        try:
            return _dispatch(list(arguments))
        except (Exception, KeyboardInterrupt) as raised:
            error = errors.explain(raised)
            show_error(error, requested_format(arguments))
            if "test" in arguments[:1]:
                _record_in_junit(error, arguments)
            return error.exit_code


def _dispatch(arguments: list[str]) -> int:
    """Send `link` to its own parser, and everything else to click."""
    words = arguments[1:] if arguments[:1] == ["--"] else arguments
    if words[:1] == ["link"]:
        from dlatool.cli.link import CommandLine, run_link

        line = CommandLine(words[1:])
        if not line.wants_help:
            run_link(line)
            return 0
        arguments = ["link", "--help"]
    from dlatool.cli.tree import run_tree

    return run_tree(arguments)


def _record_in_junit(error: errors.DlatoolError, arguments: Sequence[str]) -> None:
    """Write the error to any --junit file, found without click, which may have refused the line."""
    from dlatool.service.test.junit import replace_old_results

    paths = values_after("--junit", arguments)
    if not paths:
        return
    suites = (word for word in arguments[1:] if word != paths[-1] and os.path.isfile(word))
    replace_old_results(paths[-1], error, next(suites, "dlatool test"))
