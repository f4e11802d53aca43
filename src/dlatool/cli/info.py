"""`dlatool info`."""

import click

from dlatool.cli import options, values
from dlatool.cli.command import WithExamples
from dlatool.cli.output import show
from dlatool.errors import EXIT_CHECK_FAILED

_EXAMPLES = [
    ("For a bug report", "dlatool info --all"),
    (
        "Stop a CI job early on the wrong board",
        "dlatool info --require dla=2 --require power-mode=MAXN",
    ),
]


@click.command(cls=WithExamples, examples=_EXAMPLES)
@click.option(
    "--all", "in_full", is_flag=True, help="Show every GPU attribute, temperature and path."
)
@click.option(
    "--require",
    multiple=True,
    metavar="KEY=VALUE",
    help="Exit 1 unless the machine has this: dla=N or gpus=N (at least), power-mode=NAME, "
    "jetpack=VERSION.",
)
@options.sysroot
@click.option(
    "--timeout",
    type=values.POSITIVE_DURATION,
    help="Give up on a library that takes longer to answer. [default: 10s]",
)
@options.common
def info(
    in_full: bool,
    require: tuple[str, ...],
    sysroot: str | None,
    timeout: float | None,
    output_format: str | None,
) -> int:
    """Show this machine's board, DLA cores, GPUs and libraries.

    Each DLA core is really opened. If none opens, it says why and what to do.
    """
    from dlatool.service.info.gather import info as gather

    report = gather(require, sysroot, in_full, timeout)

    def view() -> str:
        from dlatool.service.render.info import render

        return render(report, in_full)

    show(report, output_format, view)
    return EXIT_CHECK_FAILED if report.passed is False else 0
