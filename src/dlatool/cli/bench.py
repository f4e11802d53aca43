"""`dlatool bench`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from dlatool.cli import options, values
from dlatool.cli.command import WithExamples
from dlatool.cli.output import show
from dlatool.errors import EXIT_CHECK_FAILED, UsageError

if TYPE_CHECKING:
    from dlatool.service.requests import BenchRequest

_EXAMPLES = [
    ("Time a loadable on both cores", "dlatool bench model.loadable --core all"),
    (
        "Fail if it got slower",
        "dlatool bench model.loadable --baseline base.json --max-latency p99=5ms",
    ),
    ("Time a kernel", "dlatool bench k.cubin --arg inout=x.npy --arg int32=1024"),
    ("Measure the GPU's memory system", "dlatool bench --memory"),
]


@click.command(cls=WithExamples, examples=_EXAMPLES)
@click.argument("model", type=values.PATH, required=False, metavar="MODEL|MODULE")
@click.option(
    "--warmup", type=values.DURATION, help="Run this long before measuring. [default: 200ms]"
)
@click.option(
    "--duration",
    type=values.DURATION,
    help="Measure this long, and at least 10 times. [default: 3s]",
)
@click.option("--iterations", type=values.count(1), help="Measure exactly this many times.")
@click.option(
    "--core",
    type=values.CORE_OR_ALL,
    metavar="N|all",
    help="The DLA core, or all at once. [default: 0]",
)
@click.option(
    "--in-flight", type=values.count(1, 16), help="Runs kept queued on each core. [default: 1]"
)
@click.option(
    "--rate",
    type=values.real("HZ", 0.001, 1_000_000),
    help="Start runs on a schedule, and count latency from when each is due.",
)
@click.option(
    "--include-transfers", is_flag=True, help="Time the copies of inputs and outputs too."
)
@click.option(
    "--samples",
    type=values.count(1, 1 << 20),
    help="Samples that an emulator gets at once. [default: the batch]",
)
@click.option("--layers", is_flag=True, help="Time each layer as well.")
@click.option(
    "--dla-clock",
    type=values.count(1, 10_000),
    metavar="MHZ",
    help="The clock that turns the DLA's cycles into layer times. [default: the board's]",
)
@click.option(
    "--max-latency",
    type=values.LATENCY_LIMIT,
    multiple=True,
    help="Exit 1 if it is slower than this, such as p99=5ms.",
)
@click.option(
    "--baseline",
    type=values.PATH,
    metavar="FILE",
    help="Exit 1 if the median is slower than in this saved result.",
)
@click.option(
    "--max-regression",
    type=values.REGRESSION,
    help="How much slower than the baseline is too slow. [default: 5%]",
)
@click.option("--save-baseline", type=values.PATH, metavar="FILE", help="Save the result, as JSON.")
@click.option(
    "--export-samples",
    type=values.PATH,
    metavar="FILE",
    help="Save every time measured, as CSV or FILE.json.",
)
@click.option(
    "--memory", is_flag=True, help="Measure the GPU's copies, allocations and launches instead."
)
@options.sysroot
@options.inputs
@options.backend
@options.kernel
@options.common
@click.pass_context
def bench(context: click.Context, /, memory: bool, output_format: str | None, **params: Any) -> int:
    """Time a loadable or a CUDA kernel, and gate on the result.

    The defaults are trtexec's, so that figures compare. Without --input, a loadable gets seeded
    random data.
    """
    from dlatool.service.render.progress import progress_bar

    if memory:
        _bench_memory(context, output_format, params)
        return 0
    if params["model"] is None:
        raise UsageError(
            "there is nothing to time", "Name a loadable or a kernel's file, or use --memory."
        )
    from dlatool.service.bench.bench import bench as bench_request

    with progress_bar("Timing") as progress:
        report = bench_request(request_from(params), progress)

    def view() -> str:
        from dlatool.service.render.bench import render

        return render(report)

    show(report, output_format, view)
    return EXIT_CHECK_FAILED if report.passed is False else 0


def request_from(params: Mapping[str, Any]) -> "BenchRequest":
    from dlatool.service.requests import BenchRequest, GateOptions, TimingOptions

    timing, gates = options.record(TimingOptions, params), options.record(GateOptions, params)
    return options.record(
        BenchRequest, params, timing=timing, gates=gates, **options.subject_of(params)
    )


def _bench_memory(
    context: click.Context, output_format: str | None, params: Mapping[str, Any]
) -> None:
    from dlatool.service.bench.memory import bench_memory
    from dlatool.service.render.bench import render_memory
    from dlatool.service.render.progress import progress_bar

    for name in params.keys() - {"device", "timeout"}:
        if context.get_parameter_source(name) == click.core.ParameterSource.COMMANDLINE:
            raise UsageError(
                "--memory takes only --device and --timeout", "Remove the other arguments."
            )
    with progress_bar("Timing") as progress:
        report = bench_memory(params["device"] or 0, params["timeout"], progress)
    show(report, output_format, lambda: render_memory(report))
