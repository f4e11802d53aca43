"""The command tree, and the one handler that turns any outcome into an exit code."""

import os
import warnings
from collections.abc import Sequence

import click

from dlatool import __version__, errors, messages
from dlatool.cli.command import GroupWithExamples, printing
from dlatool.cli.commands import bench, info, inspect_module, link, run, test
from dlatool.cli.output import requested_format, show_error, values_after

# Pillow and NumPy warn of oddities in files that we go on to read, or to refuse in our own words.
_READERS_OF_FILES = r"PIL\.|numpy\.lib|dlatool\.data|<unknown>"


@click.group(
    "dlatool",
    cls=GroupWithExamples,
    examples="""
    # See what this machine has
    dlatool info
    # Link device code
    dlatool link a.ptx b.ltoir -o out.cubin
    # Run a loadable
    dlatool run model.loadable --input x.npy -o y.npy
    """,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=printing(lambda _context: f"dlatool {__version__}"),
    help="Show the version and exit.",
)
def cli() -> None:
    """A toolchain for the Jetson DLA."""


for command in (info, link, inspect_module, run, bench, test):
    cli.add_command(command)


def run_command(arguments: Sequence[str]) -> int:
    warnings.filterwarnings("ignore", module=_READERS_OF_FILES)
    with messages.on_stderr():
        try:
            with cli.make_context("dlatool", list(arguments)) as context:
                return int(cli.invoke(context) or 0)
        except click.exceptions.Exit as finished:
            return finished.exit_code
        except click.exceptions.NoArgsIsHelpError as bare:
            messages.tell(bare.format_message())
            return errors.UsageError.exit_code
        except (Exception, KeyboardInterrupt) as raised:
            error = _as_error(raised, arguments)
            show_error(error, requested_format(arguments))
            if "test" in arguments[:1]:
                _record_in_junit(error, arguments)
            return error.exit_code


def _record_in_junit(error: errors.DlatoolError, arguments: Sequence[str]) -> None:
    """Found without click, which may be what refused the command line."""
    from dlatool.service.test.junit import replace_old_results

    for path in values_after("--junit", arguments)[-1:]:
        others = (each for each in arguments[1:] if each != path and os.path.isfile(each))
        replace_old_results(path, error, next(others, "dlatool test"))


def _as_error(raised: BaseException, arguments: Sequence[str]) -> errors.DlatoolError:
    if isinstance(raised, click.UsageError):
        command = raised.ctx.command_path if raised.ctx else "dlatool"
        message = raised.format_message()
        if isinstance(raised, click.NoSuchOption) and len(short := raised.option_name) == 2:
            # click names only the first letter of a flag such as nvcc's -Xcompiler.
            message = (
                "No such option "
                f"'{next((each for each in arguments if each.startswith(short)), short)}'."
            )
        return errors.UsageError(message, f"See `{command} --help`.")
    return errors.explain(raised)
