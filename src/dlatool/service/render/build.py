"""The view of `dlatool build`."""

import math
import os
import shlex
from collections import Counter
from collections.abc import Iterator

from dlatool.messages import counted, quoted
from dlatool.service.build.report import BuildReport
from dlatool.service.render.tables import Cell, facts, text, to_text
from dlatool.units import format_share

_MOST_NAMES = 6


def render(report: BuildReport) -> str:
    return to_text([facts([*_overview(report), ("", ""), *_outcome(report)])])


def _overview(report: BuildReport) -> Iterator[tuple[str, Cell]]:
    yield "For", f"{report.target.title()} on JetPack {report.jetpack}, in {report.precision}"
    if report.dla_share is not None:
        yield "On the DLA", f"{format_share(report.dla_share)} of the multiply-adds"
    rewrites = Counter((each.op, each.into) for each in report.rewrites or ())
    for at, ((op, into), count) in enumerate(rewrites.items()):
        yield "" if at else "Rewritten", f"{count:,} {op}: {into}"
    yield "Cut at", quoted(report.cut, _MOST_NAMES) if report.cut else None
    if report.max_error_share is not None:
        error = report.max_error_share
        closeness = f"to {error:.1g} of each tensor's peak" if error else "exactly"
        yield "Proved", f"in float, it is the original {closeness}"
    if report.precision == "int8":
        yield from _int8(report)


def _int8(report: BuildReport) -> Iterator[tuple[str, Cell]]:
    nodes = counted(len(report.fp16_nodes) + len(report.fp16_io_nodes), "node")
    yield "In fp16", f"{nodes}, {format_share(report.fp16_share)} of the multiply-adds"
    if report.fp16_nodes:
        yield "", quoted(report.fp16_nodes, _MOST_NAMES)
    if report.fp16_io_nodes:
        yield "", f"{len(report.fp16_io_nodes):,} next to an input or output that is fp16"
    if report.cosine is None:
        yield "Cosine", "unknown; a build from the model with -i DATA would measure it"
    else:
        # Rounded down, so that it never seems to reach a limit that it missed.
        shown = math.floor(report.cosine * 10_000) / 10_000
        yield "Cosine", f"{shown:.4f}, simulated, against the original"


def _outcome(report: BuildReport) -> Iterator[tuple[str, Cell]]:
    if report.passed is False:
        yield (
            "FAILED",
            text(f"the cosine is below {report.min_cosine:g}, so nothing was written", "red"),
        )
        return
    output = shlex.quote(report.output)
    yield "Ran", report.command
    yield "Wrote", f"{report.output}: {', '.join(map(os.path.basename, report.files))}"
    original = shlex.quote(report.model) if report.sha256 else "MODEL.onnx"
    if report.command is None:
        yield "Not compiled", text(f"On the board, run: dlatool build {output}", "yellow")
    yield "Check it", f"dlatool run {output} -i DATA --expect {original} --min-cosine 0.99"
