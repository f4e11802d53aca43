"""`dlatool run`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from dlatool.cli import options, values
from dlatool.cli.command import WithExamples
from dlatool.cli.output import show
from dlatool.errors import EXIT_CHECK_FAILED

if TYPE_CHECKING:
    from dlatool.service.requests import RunRequest

_EXAMPLES = [
    ("Run one array and save the result", "dlatool run model.loadable --input x.npy -o y.npy"),
    (
        "Classify a folder of images with an int8 model",
        "dlatool run model.loadable -i photos/ --std 255 --calib model.cache --top 5",
    ),
    (
        "Fail unless the output matches",
        "dlatool run model.loadable -i x.npy --expect golden.npy --atol 0.05",
    ),
    ("Launch a kernel", "dlatool run k.cu --arg in=x.npy --arg out=float32:1024 --arg int32=1024"),
]


@click.command(cls=WithExamples, examples=_EXAMPLES)
@click.argument("model", type=values.PATH, metavar="MODEL|MODULE")
@options.inputs
@click.option(
    "-o",
    "--output",
    type=values.PATH,
    metavar="PATH",
    help="Save the outputs to OUT.npy, OUT.npz or DIR/.",
)
@click.option("--top", type=values.count(1), metavar="K", help="Show each sample's K best classes.")
@click.option(
    "--dump-layers",
    type=values.PATH,
    metavar="DIR",
    help="Save every layer's output as .npy (emulators only).",
)
@click.option(
    "--expect",
    type=values.PATH,
    multiple=True,
    metavar="[NAME=]FILE",
    help="Exit 1 unless an output matches this reference.",
)
@click.option(
    "--atol",
    type=values.real("X", 0),
    help="The absolute tolerance. [default: 0 for integers, else 1% of the reference's peak]",
)
@click.option(
    "--rtol", type=values.real("X", 0), help="A tolerance relative to each reference value."
)
@click.option("--exact", is_flag=True, help="Allow no difference.")
@click.option(
    "--min-cosine",
    type=values.real("X", -1, 1),
    help="The least cosine similarity. Without a tolerance, it alone decides.",
)
@click.option(
    "--labels",
    type=values.PATH,
    metavar="[NAME=]FILE",
    help="Each sample's class, to show top-1 and top-5 accuracy.",
)
@click.option(
    "--min-accuracy",
    type=values.ACCURACY,
    help="Exit 1 if top-1 accuracy is below this: 0.75 or 75%.",
)
@options.backend
@click.option("--core", type=values.CORE, help="The DLA core. [default: 0]")
@options.kernel
@options.common
def run(output_format: str | None, **params: Any) -> int:
    """Run a loadable or a CUDA kernel, and check its outputs.

    A loadable runs on the DLA, or on an exact emulator. Inputs are converted and packed into the
    device's layout, outputs come back as NCHW arrays, and any number of samples stream through
    one load.

    A MODULE is a cubin, fatbin, PTX or CUDA source. Its kernel runs on the GPU, with --arg.
    """
    from dlatool.service.render.progress import progress_bar
    from dlatool.service.run.run import run as run_request

    with progress_bar("Running") as progress:
        report = run_request(request_from(params), progress)

    def view() -> str:
        from dlatool.service.render.run import render

        return render(report)

    show(report, output_format, view)
    return EXIT_CHECK_FAILED if report.passed is False else 0


def request_from(params: Mapping[str, Any]) -> "RunRequest":
    from dlatool.service.requests import CheckOptions, RunRequest

    checks = options.record(CheckOptions, params)
    return options.record(RunRequest, params, checks=checks, **options.subject_of(params))
