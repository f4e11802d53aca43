"""Printing a result or an error in the format that was asked for."""

import importlib
import os
import sys
from collections.abc import Sequence

from dlatool import messages
from dlatool.errors import EXIT_CHECK_FAILED, DlatoolError, FileError, os_failure

FORMATS = ("table", "json", "yaml")


def requested_format(arguments: Sequence[str]) -> str:
    """Find --format without click, so that even click's errors are printed in that format."""
    for value in reversed(values_after("--format", arguments)):
        if value in FORMATS:
            return value
    return "table"


def values_after(flag: str, arguments: Sequence[str]) -> list[str]:
    """Find each value of a flag, written either as `--flag value` or as `--flag=value`."""
    values = []
    for previous, argument in zip(["", *arguments], arguments, strict=False):
        if previous == flag:
            values.append(argument)
        elif argument.startswith(f"{flag}="):
            values.append(argument.removeprefix(f"{flag}="))
    return values


def show(
    report: object, output_format: str | None, view: str, *switches: bool, **named: bool
) -> int:
    """Print a report, and return its exit code.

    `view` names the module that renders the table, and gets the other arguments. It is imported
    only for a table, since it loads rich.
    """
    if output_format is None or output_format == "table":
        render = importlib.import_module(f"dlatool.service.render.{view}").render
        write_stdout(render(report, *switches, **named))
    else:
        from dlatool.service.render.documents import report_document

        write_stdout(report_document(report, output_format))
    return EXIT_CHECK_FAILED if getattr(report, "passed", None) is False else 0


def show_error(error: DlatoolError, output_format: str) -> None:
    """Print an error on stderr, and on stdout too if a document was asked for."""
    messages.tell_labelled("error", error.message)
    if error.hint:
        messages.tell_labelled("hint", error.hint)
    if output_format != "table":
        from dlatool.service.render.documents import error_document

        try:
            write_stdout(error_document(error, output_format))
        except FileError as failure:
            messages.tell_labelled("error", failure.message)


def write_stdout(text: str) -> None:
    """Write to stdout, escaping what its encoding lacks."""
    if sys.stdout is None:
        return
    try:
        sys.stdout.write(
            text.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding)
        )
        sys.stdout.flush()
    except OSError as error:
        # Otherwise Python would fail again when it flushes the same text at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A reader such as `head` may stop early, which does not change the job's outcome.
        if not isinstance(error, BrokenPipeError):
            raise os_failure("write the report", error) from error
