"""The view of `dlatool run`."""

from rich.console import RenderableType

from dlatool.messages import counted
from dlatool.service.render.tables import number, table, text, to_text
from dlatool.service.run import RunReport
from dlatool.service.summaries import OutputSummary
from dlatool.units import format_shape

_MOST_SAMPLES_SHOWN = 20


def render(report: RunReport) -> str:
    parts: list[RenderableType | None] = [
        text(f"Ran {counted(report.samples, 'sample')} on {place(report.backend, report.core)}."),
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
    return to_text(parts)


def place(backend: str, core: int | None) -> str:
    return f"DLA core {core}" if backend == "dla" else f"the {backend} emulator"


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
    for sample, ranking in enumerate(output.top[:_MOST_SAMPLES_SHOWN]):
        pairs = zip(ranking.classes, ranking.scores, strict=True)
        rows.append(
            [str(sample), ", ".join(f"{best} ({number(score, 3)})" for best, score in pairs)]
        )
    hidden = len(output.top) - len(rows)
    return [
        table([">Sample", f"Best classes of {output.name} (score)"], rows),
        text(f"{counted(hidden, 'more sample')} in --format json.", "dim") if hidden else None,
    ]
