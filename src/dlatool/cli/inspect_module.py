"""`dlatool inspect-module`."""

from typing import Any

import click

from dlatool.cli import options, values
from dlatool.cli.command import WithExamples
from dlatool.cli.output import show
from dlatool.errors import EXIT_CHECK_FAILED

_EXAMPLES = [
    ("A loadable's tensors and operations", "dlatool inspect-module model.loadable --layers"),
    (
        "Fail the build if a kernel uses the stack",
        "dlatool inspect-module out.cubin --max-stack-bytes 0",
    ),
]


def _limit(resource: str, what: str) -> options.Decorator:
    flag = f"--max-{resource.replace('_', '-')}"
    return click.option(
        flag, resource, type=values.count(0), help=f"Exit 1 if a kernel uses more {what}."
    )


@click.command("inspect-module", cls=WithExamples, examples=_EXAMPLES)
@click.argument("file", type=values.PATH)
@options.calib
@click.option("--layers", is_flag=True, help="List a loadable's operations.")
@options.nvdla_config
@_limit("registers", "registers")
@_limit("shared_bytes", "static shared memory")
@_limit("stack_bytes", "stack")
@options.common
def inspect_module(
    file: str,
    calib: str | None,
    layers: bool,
    nvdla_config: str | None,
    output_format: str | None,
    **limits: int | None,
) -> int:
    """Show what is in a loadable or in device code.

    FILE is a loadable, cubin, PTX, LTO-IR, fatbin, host object or archive. No device is needed.
    """
    from dlatool.service.inspect_module.inspect import inspect_module as inspect

    given = {resource: limit for resource, limit in limits.items() if limit is not None}
    report: Any = inspect(file, calib, nvdla_config, given)

    def view() -> str:
        if report.kind == "loadable":
            from dlatool.service.render.inspect_loadable import render

            return render(report, layers)
        from dlatool.service.render.device_code import render_inspection

        return render_inspection(report)

    show(report, output_format, view)
    return EXIT_CHECK_FAILED if given and not report.passed else 0
