"""`dlatool run`."""

from typing import Any

import click

from dlatool.cli import options
from dlatool.cli.command import WithExamples
from dlatool.cli.output import show

_EXAMPLES = [
    ("Run one array and save the result", "dlatool run model.loadable --input x.npy -o y.npy"),
    (
        "Classify a folder of images with an int8 model",
        "dlatool run model.loadable -i photos/ --std 255 --calib model.cache --top 5",
    ),
]


@click.command(cls=WithExamples, examples=_EXAMPLES)
@click.argument("model", type=options.PATH)
@options.inputs
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    metavar="PATH",
    help="Save the outputs to OUT.npy, OUT.npz or DIR/.",
)
@click.option(
    "--top", type=options.count(1), metavar="K", help="Show each sample's K best classes."
)
@click.option(
    "--dump-layers",
    type=options.PATH,
    metavar="DIR",
    help="Save every layer's output as .npy (emulators only).",
)
@options.backend
@click.option("--core", type=options.count(0, 1023), help="The DLA core. [default: 0]")
@options.common
def run(output_format: str | None, **params: Any) -> None:
    """Run a loadable on the DLA, or on an exact emulator.

    Inputs are converted and packed into the device's layout, and outputs come back as NCHW
    arrays. Any number of samples stream through one load.
    """
    from dlatool.service import requests
    from dlatool.service.render.progress import progress_bar
    from dlatool.service.run import run as run_model

    request = options.record(
        requests.RunRequest,
        params,
        where=options.record(requests.BackendOptions, params),
        inputs=options.record(requests.InputOptions, params),
    )
    with progress_bar("Running") as progress:
        report = run_model(request, progress)

    def view() -> str:
        from dlatool.service.render.run import render

        return render(report)

    show(report, output_format, view)
