"""The view of `dlatool run`."""

from rich.console import RenderableType

from dlatool.messages import counted
from dlatool.native.cudla import STANDALONE
from dlatool.service.render import accuracy
from dlatool.service.render.sensitivity import sensitivity_bars
from dlatool.service.render.stages import stage_table
from dlatool.service.render.tables import Cell, facts, number, table, text, to_text
from dlatool.service.run.report import ReferenceFacts, RunReport
from dlatool.service.run.summaries import OutputSummary
from dlatool.units import format_shape

_MAX_SAMPLES_SHOWN = 20


def render(report: RunReport, details: bool = False) -> str:
    parts: list[RenderableType | None] = [
        text(_headline(report)),
        text(_reference_line(report.reference)) if report.reference else None,
        stage_table(report.stages, report.cores),
        table(
            ["Input", "Shape", "Type", ">Scale", "From"],
            (
                [each.name, format_shape(each.shape), each.dtype, number(each.scale), each.path]
                for each in report.inputs
            ),
        ),
        _outputs(report.outputs),
    ]
    for output in report.outputs:
        parts += _top_classes(output)
    parts += [*accuracy.main_tables(report), *accuracy.detail_tables(report)]
    parts += sensitivity_bars(report.layers or [])
    return to_text([*parts, _verdict(report)])


def _headline(report: RunReport) -> str:
    if kernel := report.kernel:
        return f"Ran {kernel.demangled} on {kernel.device}."
    cores = f"DLA core{'s' * (len(report.cores) > 1)} {' and '.join(map(str, report.cores))}"
    place = f"the {report.backend} emulator" if report.emulated else cores
    if report.backend == "onnx":
        place = "the processor, with ONNX Runtime"
    place = f"through {counted(len(report.stages), 'stage')}" if report.stages else f"on {place}"
    place += ", in standalone mode" if report.mode == STANDALONE else ""
    simulation = f" This is a simulation of {report.simulated}, and no DLA's result." * bool(
        report.simulated
    )
    return f"Ran {counted(report.samples, 'sample')} {place}.{simulation}"


def _reference_line(reference: ReferenceFacts) -> str:
    place = (
        f"the {reference.backend} emulator"
        if reference.emulated
        else f"the {reference.backend.upper()}"
    )
    if reference.backend == "onnx":
        place = "the processor, with ONNX Runtime"
    simulation = f", simulating {reference.simulated}" if reference.simulated else ""
    return f"The reference, {reference.path}, ran on {place}{simulation}."


def _verdict(report: RunReport) -> RenderableType | None:
    if report.passed is None:
        return None
    lines: list[tuple[str, Cell]] = [*accuracy.summary_lines(report)]
    held = accuracy.passed_checks(report)
    lines += [("" if at else "Held", line) for at, line in enumerate(held)]
    lines += [
        ("" if at else "FAILED", text(line, "red")) for at, line in enumerate(report.failures())
    ]
    lines.append(("PASSED", text("every check", "green") if report.passed and held else None))
    return facts([*lines, *(("Warning", text(line, "yellow")) for line in report.warnings)])


def _outputs(outputs: list[OutputSummary]) -> RenderableType | None:
    return table(
        ["Output", "Shape", "Type", ">Min", ">Max", ">Mean", "Saved to"],
        (
            [
                each.name,
                format_shape(each.shape),
                each.dtype,
                *map(number, (each.min, each.max, each.mean)),
                each.path,
            ]
            for each in outputs
        ),
    )


def _top_classes(output: OutputSummary) -> list[RenderableType | None]:
    if not output.top:
        return []
    rows = []
    for sample, ranking in enumerate(output.top[:_MAX_SAMPLES_SHOWN]):
        listed = zip(ranking.names or ranking.classes, ranking.classes, ranking.scores, strict=True)
        best = ", ".join(f"{name or index} ({number(score, 3)})" for name, index, score in listed)
        rows.append([str(sample), ranking.file, best])
    hidden = len(output.top) - len(rows)
    return [
        table([">Sample", "File", f"Best classes of {output.name} (score)"], rows),
        text(f"{counted(hidden, 'more sample')} in --format json.", "dim") if hidden else None,
    ]
