"""The view of `dlatool build`."""

import math
import os
import shlex
from collections import Counter
from collections.abc import Iterator

from rich.console import RenderableType

from dlatool.messages import counted, quoted
from dlatool.service.build.report import BuildReport
from dlatool.service.render.inspect_network import work_in_words
from dlatool.service.render.preprocessing import input_format_rows, preprocessing_in_words
from dlatool.service.render.requantising import requantising_rows
from dlatool.service.render.tables import Cell, captioned, facts, text, to_text
from dlatool.units import format_share

_MAX_NAMES = 6


def render(report: BuildReport, details: bool = False) -> str:
    if report.passed is False:
        return to_text([facts([*_overview(report), ("", ""), *_failure(report)]), _remedy(report)])
    return to_text([facts([*_overview(report), ("", ""), *_outcome(report)]), _check(report)])


def _overview(report: BuildReport) -> Iterator[tuple[str, Cell]]:
    yield "For", f"{report.target.title()} on JetPack {report.jetpack}, in {report.precision}"
    if report.dla_share is not None:
        yield "On the DLA", f"{format_share(report.dla_share)} of the multiply-adds"
    rewrites = Counter((each.op, each.into) for each in report.rewrites or ())
    for at, ((op, into), count) in enumerate(rewrites.items()):
        yield "" if at else "Rewritten", f"{count:,} {op}: {into}"
    yield "Work", work_in_words(report.multiply_adds, report.built_multiply_adds)
    yield "Cut at", quoted(report.cut, _MAX_NAMES) if report.cut else None
    if report.max_error_share is not None:
        error = report.max_error_share
        change = f"no tensor by over {error:.1g} of its peak" if error else "no value"
        yield "Verified", f"before any rounding, the rewrites change {change}"
    if report.precision == "int8":
        yield from _int8(report)
    if report.requantising:
        yield from requantising_rows(report.requantising)
    yield "Images", preprocessing_in_words(report.preprocessing)
    yield from input_format_rows(report.input_formats)
    yield "Accuracy", _accuracy(report)


def _int8(report: BuildReport) -> Iterator[tuple[str, Cell]]:
    nodes = counted(len(report.fp16_nodes) + len(report.fp16_io_nodes), "node")
    yield "In fp16", f"{nodes}, {format_share(report.fp16_share)} of the multiply-adds"
    if report.fp16_nodes:
        yield "", quoted(report.fp16_nodes, _MAX_NAMES)
    if report.fp16_io_nodes:
        yield (
            "",
            f"{len(report.fp16_io_nodes):,} of them only for being beside an fp16 input or output",
        )


def _accuracy(report: BuildReport) -> Cell:
    if report.cosine is None:
        return None if report.passed is False else text("UNMEASURED", "yellow")
    # Rounded down, so that it never seems to reach a limit that it missed.
    figures = f"cosine {math.floor(report.cosine * 10_000) / 10_000:.4f}"
    if report.signal_kept is not None:
        figures += f", signal {math.floor(report.signal_kept * 1000) / 10:.1f}%"
    if report.validation_samples:
        noun = "held-out sample" if report.held_out else "sample"
        figures += f" on {counted(report.validation_samples, noun)}"
    return f"{figures}, in simulated {report.precision}"


def _failure(report: BuildReport) -> Iterator[tuple[str, Cell]]:
    problems = report.problems or []
    yield "FAILED", text("the build would give wrong results, so nothing was written", "red")
    for problem in problems[:_MAX_NAMES]:
        yield "", problem
    if len(problems) > _MAX_NAMES:
        yield "", f"{len(problems) - _MAX_NAMES} more in --format json"


def _remedy(report: BuildReport) -> RenderableType | None:
    if report.advice and report.fix_command:
        return captioned(report.advice, report.fix_command)
    return text(report.advice)


def _outcome(report: BuildReport) -> Iterator[tuple[str, Cell]]:
    yield "Ran", report.command
    yield "Wrote", f"{report.output}: {', '.join(map(os.path.basename, report.files))}"
    if report.command is None:
        output = shlex.quote(report.output)
        yield "Not compiled", text(f"On the board, run: dlatool build {output}", "yellow")


def _check(report: BuildReport) -> RenderableType | None:
    if report.check_command is None:
        return None
    has_samples = report.passed is not None
    return captioned(
        "Check it:" if has_samples else "Check it on your own DATA:", report.check_command
    )
