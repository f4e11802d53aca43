"""The command tree."""

from collections.abc import Sequence

import click

from dlatool import __version__, messages
from dlatool.cli.command import GroupWithExamples, printing
from dlatool.cli.commands import bench, build, calibrate, info, inspect_module, link, run, test
from dlatool.errors import UsageError


@click.group(
    "dlatool",
    cls=GroupWithExamples,
    examples="""
    # See what this machine has
    dlatool info
    # Make a loadable of an ONNX model
    dlatool build model.onnx -o out/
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


for command in (info, link, inspect_module, calibrate, build, run, bench, test):
    cli.add_command(command)


def run_tree(arguments: Sequence[str]) -> int:
    try:
        with cli.make_context("dlatool", list(arguments)) as context:
            return int(cli.invoke(context) or 0)
    except click.exceptions.Exit as finished:
        return finished.exit_code
    except click.exceptions.NoArgsIsHelpError as bare:
        messages.tell(bare.format_message())
        return UsageError.exit_code
    except click.UsageError as error:
        path, message = error.ctx.command_path if error.ctx else "dlatool", error.format_message()
        if isinstance(error, click.NoSuchOption) and len(short := error.option_name) == 2:
            # click names only the first letter of a flag such as -Xcompiler.
            whole = next((each for each in arguments if each.startswith(short)), short)
            message = f"No such option '{whole}'."
        hint = f"See `{path} --help`."
        if "unexpected extra argument" in message and {"-i", "--input"} & set(arguments):
            hint = (
                "To give many files, name their folder, or put a pattern in quotes: -i 'val/*.jpg'."
            )
        raise UsageError(message, hint) from error
