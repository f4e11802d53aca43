"""`dlatool inspect-module`."""

import click

from dlatool.cli import options
from dlatool.cli.command import WithExamples
from dlatool.cli.output import show

_EXAMPLES = [
    (
        "A loadable's tensors and scales",
        "dlatool inspect-module model.loadable --calib model.cache",
    ),
    ("Its operations too", "dlatool inspect-module model.loadable --layers"),
]


@click.command("inspect-module", cls=WithExamples, examples=_EXAMPLES)
@click.argument("file", type=options.PATH)
@options.calib
@click.option("--layers", is_flag=True, help="List a loadable's operations.")
@options.nvdla_config
@options.common
def inspect_module(
    file: str, calib: str | None, layers: bool, nvdla_config: str | None, output_format: str | None
) -> None:
    """Show what is in a loadable. It needs no device."""
    from dlatool.service.inspect_module import inspect_module as inspect

    report = inspect(file, calib, nvdla_config)

    def view() -> str:
        from dlatool.service.render.inspect_loadable import render

        return render(report, layers)

    show(report, output_format, view)
