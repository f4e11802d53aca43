"""The commands as functions. Each returns its command's report, as a frozen record.

A failed check is not raised: the report's `passed` is then False.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, overload

from dlatool.api import keywords
from dlatool.api.calls import explaining, path_of, read_keywords
from dlatool.api.keywords import Path, Unpack
from dlatool.options.inspecting import INFO, INSPECT
from dlatool.options.linking import LINK, SUMMARY
from dlatool.options.networks import BUILD, CALIBRATE
from dlatool.options.nvcc import MORE
from dlatool.options.option import record
from dlatool.options.running import BENCH, RUN

if TYPE_CHECKING:
    from dlatool.service.bench.memory import MemoryReport
    from dlatool.service.bench.report import BenchReport
    from dlatool.service.build.report import BuildReport
    from dlatool.service.calibrate.calibrate import CalibrateReport
    from dlatool.service.info.report import InfoReport
    from dlatool.service.inspect_module.inspect import Report
    from dlatool.service.link.report import LinkReport
    from dlatool.service.run.report import RunReport


def run(model: Path, **options: Unpack[keywords.Run]) -> "RunReport":
    """Run a loadable, pipeline or kernel on files, and check its outputs, as `dlatool run` does.

    For arrays in memory, use `load`.
    """
    from dlatool.service.run.request import run_request
    from dlatool.service.run.run import run

    with explaining:
        return run(run_request(path_of(model), read_keywords(options, RUN)))


@overload
def bench(model: Path, **options: Unpack[keywords.Bench]) -> "BenchReport": ...
@overload
def bench(
    *, memory: Literal[True], device: int | None = None, timeout: keywords.Seconds | None = None
) -> "MemoryReport": ...
def bench(model: Path | None = None, **options: Any) -> "BenchReport | MemoryReport":
    """Time a loadable, a pipeline or a kernel, or with `memory=True` the GPU's own copies.

    Times are given in seconds, as in `duration=1.0` and `max_latency={"p99": 0.005}`.
    """
    from dlatool.service.bench.bench import bench_as_given

    with explaining:
        path = None if model is None else path_of(model)
        return bench_as_given(path, read_keywords(options, BENCH))


def link(inputs: Path | Iterable[Path], **options: Unpack[keywords.Link]) -> "LinkReport":
    """Link device code. The result's `data` is what `output` would hold.

    No file is written unless `output` names one.
    """
    from dlatool.service.link.link import link
    from dlatool.service.link.report import link_report
    from dlatool.service.link.request import link_request

    if isinstance(inputs, str | bytes) or not isinstance(inputs, Iterable):
        inputs = [path_of(inputs)]
    paths = list(map(path_of, inputs))
    with explaining:
        given = read_keywords(options, [option for option in (*LINK, *MORE) if option != SUMMARY])
        return link_report(link(link_request(paths, given)))


def inspect(path: Path, **options: Unpack[keywords.Inspect]) -> "Report":
    """What is in a model, pipeline, cache or device code, as `dlatool inspect-module` shows it."""
    from dlatool.service.inspect_module.inspect import inspect_module, inspect_request

    with explaining:
        return inspect_module(inspect_request(path_of(path), read_keywords(options, INSPECT)))


def calibrate(
    model: Path, output: Path, **options: Unpack[keywords.Calibrate]
) -> "CalibrateReport":
    """Choose an ONNX model's int8 scales from `input`, and write them to the cache `output`."""
    from dlatool.service.calibrate.calibrate import calibrate

    with explaining:
        return calibrate(
            path_of(model), read_keywords({"output": path_of(output), **options}, CALIBRATE)
        )


def build(
    model: Path, output: Path | None = None, **options: Unpack[keywords.Build]
) -> "BuildReport":
    """Make a loadable of an ONNX model in the folder `output`, or compile a prepared folder."""
    from dlatool.service.build.build import build
    from dlatool.service.build.request import build_request

    with explaining:
        return build(
            build_request(path_of(model), read_keywords({"output": output, **options}, BUILD))
        )


def info(**options: Unpack[keywords.Info]) -> "InfoReport":
    """This machine's board, DLA cores, GPUs and libraries. Each is probed in a child process."""
    from dlatool.service.info.gather import InfoRequest, info

    with explaining:
        return info(record(InfoRequest, read_keywords(options, INFO)))
