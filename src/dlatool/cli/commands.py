"""The commands. Each imports its service in its body, to start quickly."""

from typing import Any

import click

from dlatool.cli.command import FromTable, file_argument
from dlatool.cli.output import DETAILS, show
from dlatool.options import nvcc
from dlatool.options.inspecting import INFO, INSPECT
from dlatool.options.linking import LINK, OUTPUT
from dlatool.options.networks import BUILD, CACHE_OUTPUT, CALIBRATE
from dlatool.options.option import record
from dlatool.options.running import BENCH, RUN, TEST


@click.command(
    cls=FromTable,
    options=INFO,
    examples="""
    # For a bug report
    dlatool info --all --diagnose
    # Stop a CI job early on the wrong board
    dlatool info --require dla=2 --require power-mode=MAXN
    """,
)
def info(given: dict[str, Any], output_format: str | None) -> int:
    """Show this machine's board, DLA cores, GPUs and libraries.

    Each DLA core is really opened. If none opens, it says why and what to do.
    """
    from dlatool.service.info.gather import InfoRequest, info

    report = info(record(InfoRequest, given))
    return show(report, output_format, "info", "all" in given)


class _LikeNvcc(FromTable):
    """For the help alone: `cli.link` reads the command line."""

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        import textwrap

        with formatter.section("Also taken, as by nvcc"):
            indent = " " * formatter.current_indent
            lines = textwrap.wrap(
                " ".join(nvcc.briefly()), formatter.width - 2, break_on_hyphens=False
            )
            formatter.write("".join(f"{indent}{line}\n" for line in lines))
        super().format_epilog(ctx, formatter)


@click.command(
    cls=_LikeNvcc,
    options=LINK,
    required=OUTPUT,
    examples="""
    # Link PTX with LTO-IR; the arch comes from the inputs
    dlatool link a.ptx b.ltoir -o out.cubin
    # Compile and link source for Orin
    dlatool link a.cu b.cu --arch orin -o out.cubin --depfile out.d
    # One file for two archs
    dlatool link a.o -L build -l filters --arch 87 --arch 110 -o out.fatbin
    # In place of nvcc -dlink
    dlatool link a.o b.o -arch=sm_87 -o dlink.o
    """,
)
@file_argument("inputs", nargs=-1, metavar="INPUT... [@FILE]")
def link() -> None:
    """Link CUDA device code.

    It writes a cubin, PTX, a fatbin, a C header, or the object of nvcc -dlink.

    Inputs are PTX, LTO-IR, cubins, fatbins, host objects, archives and CUDA source (*.cu), in any
    mix. @FILE reads more arguments from a file. It needs no GPU, and is silent on success.
    """


@click.command(
    "inspect-module",
    cls=FromTable,
    options=(*INSPECT, DETAILS),
    examples="""
    # Will it fit the DLA?
    dlatool inspect-module model.onnx --target orin --jetpack 6
    # A loadable's tensors and operations
    dlatool inspect-module model.loadable --layers
    # Fail the build if a kernel uses the stack
    dlatool inspect-module out.cubin --max-stack-bytes 0
    """,
)
@file_argument("file")
def inspect_module(file: str, given: dict[str, Any], output_format: str | None) -> int:
    """Show what is in a file, and whether a model fits the DLA.

    FILE is an ONNX model, loadable, pipeline or calibration cache, or a cubin, PTX, LTO-IR, fatbin,
    host object or archive. No device is needed.
    """
    from dlatool.service.inspect_module.inspect import inspect_module, inspect_request

    details = given.pop("details", False)
    report = inspect_module(inspect_request(file, given))
    if report.kind in ("loadable", "onnx"):
        view = "inspect_loadable" if report.kind == "loadable" else "inspect_network"
        return show(report, output_format, view, "layers" in given, details=details)
    has_own_view = report.kind in ("pipeline", "calibration")
    return show(
        report,
        output_format,
        f"inspect_{report.kind}" if has_own_view else "device_code",
        details=details,
    )


@click.command(
    cls=FromTable,
    options=(*RUN, DETAILS),
    examples="""
    # Run one array and save the result
    dlatool run model.loadable --input x.npy -o y.npy
    # Classify a folder of images with an int8 model
    dlatool run model.loadable -i photos/ --std 255 --calib model.cache --top 5
    # Fail unless a validation set, with a folder for each class, reaches an accuracy
    dlatool run model.loadable -i val/ --preset imagenet --labels folders --min-accuracy 75%
    # Fail unless the output matches
    dlatool run model.loadable -i x.npy --expect golden.npy --atol 0.05
    # Kernel, DLA, kernel on one stream, saving the tensors between
    dlatool run pipeline.yaml -i frame.nv12 --dump-layers stages/
    # Hold a loadable to the model that it was built from
    dlatool run model.loadable -i val/ --expect model.onnx --min-agreement 98%
    # See what int8 would cost, and where
    dlatool run model.onnx -i val/ --calib model.cache --expect model.onnx --layers
    # Launch a kernel
    dlatool run k.cu --arg in=x.npy --arg out=float32:1024 --arg int32=1024
    """,
)
@file_argument("model", metavar="MODEL|MODULE")
def run(model: str, given: dict[str, Any], output_format: str | None) -> int:
    """Run a model, a pipeline or a kernel, and check it.

    A loadable runs on the DLA, or on an exact emulator. Inputs are converted and packed into the
    device's layout, outputs come back as NCHW arrays, and any number of samples stream through
    one load.

    An ONNX model runs in ONNX Runtime, and with --calib simulates int8.

    A pipeline is a YAML file of kernels and loadables, or a folder with a pipeline.yaml.

    A MODULE is a cubin, fatbin, PTX or CUDA source. Its kernel runs on the GPU, with --arg.
    """
    from dlatool.service.render.progress import progress_bar
    from dlatool.service.run.request import run_request
    from dlatool.service.run.run import run

    details = given.pop("details", False)
    with progress_bar("Running") as progress:
        report = run(run_request(model, given), progress)
    return show(report, output_format, "run", details=details)


@click.command(
    cls=FromTable,
    options=BENCH,
    examples="""
    # Time a loadable on both cores
    dlatool bench model.loadable --core all
    # Fail if it got slower
    dlatool bench model.loadable --baseline base.json --max-latency p99=5ms
    # What submitting alone costs, with no CUDA
    dlatool bench model.loadable --mode standalone --noop
    # Watts and joules, with a limit
    dlatool bench model.loadable --power --max-power 15W
    # Time a kernel
    dlatool bench k.cubin --arg inout=x.npy --arg int32=1024
    # Measure the GPU's memory system
    dlatool bench --memory
    """,
)
@file_argument("model", required=False, metavar="MODEL|MODULE")
def bench(model: str | None, given: dict[str, Any], output_format: str | None) -> int:
    """Time a model, a pipeline or a CUDA kernel, and gate on it.

    The defaults are trtexec's, so that figures compare. Without --input, a loadable gets seeded
    random data.
    """
    from dlatool.service.bench.bench import bench_as_given
    from dlatool.service.render.progress import progress_bar

    with progress_bar("Timing") as progress:
        report = bench_as_given(model, given, progress)
    return show(report, output_format, "bench")


@click.command(
    cls=FromTable,
    options=TEST,
    examples="""
    # Check a suite and its files on a laptop
    dlatool test suite.yaml --check
    # Run this board's half of it in CI
    dlatool test suite.yaml --shard 1/2 --junit results.xml
    """,
)
@file_argument("suite", metavar="SUITE.yaml")
def test(suite: str, given: dict[str, Any], output_format: str | None) -> int:
    """Run a YAML suite of checks and benchmarks.

    A case's keys are the long flags of run, and those under bench the flags of bench. Each case
    runs in a process of its own. The exit code is the highest among the cases.
    """
    from dlatool.service.test.runner import SuiteRequest, run_suite

    report = run_suite(record(SuiteRequest, given, suite=suite))
    show(report, output_format, "suite")
    return report.exit_code


@click.command(
    cls=FromTable,
    options=CALIBRATE,
    required=CACHE_OUTPUT,
    examples="""
    # From a folder of images, preprocessed as in training
    dlatool calibrate model.onnx -i photos/ --preset imagenet -o model.cache
    # Clip nothing, for a Xavier
    dlatool calibrate model.onnx -i x.npy --method minmax --jetpack 5 -o model.cache
    """,
)
@file_argument("model", metavar="MODEL.onnx")
def calibrate(model: str, given: dict[str, Any], output_format: str | None) -> int:
    """Choose an ONNX model's int8 scales.

    It writes TensorRT's cache, and needs no GPU. The samples are anything that run takes; about 500
    are usual.
    """
    from dlatool.service.calibrate.calibrate import calibrate
    from dlatool.service.render.progress import progress_bar

    with progress_bar("Calibrating") as progress:
        report = calibrate(model, given, progress)
    return show(report, output_format, "calibrate")


@click.command(
    cls=FromTable,
    options=(*BUILD, DETAILS),
    examples="""
    # On the board, in fp16
    dlatool build model.onnx -o out/
    # On a PC: calibrate, keeping in fp16 the layers that int8 harms most
    dlatool build model.onnx -o out/ --int8 -i photos/ --min-cosine 0.99 --no-compile
    # Later, on the board
    dlatool build out/
    """,
)
@file_argument("model", metavar="MODEL.onnx|DIR")
def build(model: str, given: dict[str, Any], output_format: str | None) -> int:
    """Make a loadable of an ONNX model.

    It rewrites what the DLA refuses, leaves the rest of its end to a tail, and proves the result
    against the original. Then trtexec compiles it. run takes the folder in place of a model.
    """
    from dlatool.service.build.build import build
    from dlatool.service.build.request import build_request
    from dlatool.service.render.progress import progress_bar, show_activity

    details = given.pop("details", False)
    with progress_bar("Calibrating") as progress:
        report = build(build_request(model, given), progress, show_activity)
    return show(report, output_format, "build", details=details)
