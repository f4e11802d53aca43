"""The view of `dlatool run`."""

from rich.console import RenderableType

from dlatool.checks.accuracy import Accuracy
from dlatool.checks.comparison import Comparison
from dlatool.messages import counted
from dlatool.native.cudla import STANDALONE
from dlatool.service.render.sensitivity import sensitivity_bars
from dlatool.service.render.stages import stage_table
from dlatool.service.render.tables import Cell, facts, number, table, text, to_text
from dlatool.service.run.report import ReferenceFacts, RunReport
from dlatool.service.run.summaries import OutputSummary
from dlatool.units import format_shape, format_share

_MAX_SAMPLES_SHOWN = 20
_MAX_SEGMENTS_SHOWN = 40
_WORST_SHOWN = 5


def render(report: RunReport) -> str:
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
    parts += [_comparisons(report.comparisons or []), _worst_samples(report)]
    parts += sensitivity_bars(report.layers or [])
    if report.accuracy is not None:
        parts += [_worst_classes(report.accuracy), _mistakes(report.accuracy)]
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


def _comparisons(comparisons: list[Comparison]) -> RenderableType | None:
    return table(
        [
            "Compared",
            ">Max error",
            ">Mean error",
            ">Steps",
            ">Outside",
            ">Cosine",
            ">Signal",
            ">SNR dB",
            ">Saturated",
        ],
        (
            [
                each.name,
                *(
                    number(error, 3)
                    for error in (each.max_abs_error, each.mean_abs_error, each.max_error_steps)
                ),
                None if each.outside_share is None else format_share(each.outside_share),
                number(each.cosine, 6),
                None if each.signal_kept is None else f"{each.signal_kept:.1%}",
                number(each.snr_db, 3),
                format_share(each.saturated_share) if each.saturated_share else None,
            ]
            for each in comparisons
        ),
    )


def _worst_samples(report: RunReport) -> RenderableType | None:
    rows = [
        [
            each.name,
            str(sample.index),
            sample.file,
            number(sample.max_abs_error, 3),
            number(sample.cosine, 6),
        ]
        for each in report.comparisons or ()
        for sample in each.worst_samples
        if sample.max_abs_error and report.samples > 1
    ]
    return table(["Worst samples of", ">Sample", "File", ">Max error", ">Cosine"], rows)


def _worst_classes(accuracy: Accuracy) -> RenderableType | None:
    """A segmenter has few, and all are shown."""
    has_masks = accuracy.miou is not None
    ranked = sorted(accuracy.classes, key=lambda each: (each.iou if has_masks else each.top1) or 0)
    shown = (
        ranked[:_MAX_SEGMENTS_SHOWN]
        if has_masks
        else [each for each in ranked if each.top1 != 1][:_WORST_SHOWN]
    )
    return table(
        [
            "Class" if has_masks else "Worst classes",
            ">Pixels" if has_masks else ">Samples",
            ">IoU",
            ">Right",
            "Most often taken for",
        ],
        (
            [
                each.name or str(each.index),
                number(each.samples),
                *(None if share is None else f"{share:.1%}" for share in (each.iou, each.top1)),
                f"{each.confused_with_name or each.confused_with} ({each.confusions:,})"
                if each.confusions
                else None,
            ]
            for each in shown
        ),
    )


def _mistakes(accuracy: Accuracy) -> RenderableType | None:
    has_masks = accuracy.miou is not None
    return table(
        ["Worst samples", "Label", "Taken for", ">Pixels right" if has_masks else ">Score"],
        (
            [
                each.file or str(each.index),
                each.label,
                each.prediction,
                f"{each.score:.1%}" if has_masks else number(each.score, 3),
            ]
            for each in accuracy.worst_samples[:_WORST_SHOWN]
        ),
    )


def _verdict(report: RunReport) -> RenderableType | None:
    if report.passed is None:
        return None
    lines: list[tuple[str, Cell]] = []
    held = [
        f"'{each.name}' to {each.limits()}"
        for each in report.comparisons or ()
        if each.passed and each.limits()
    ]
    if (accuracy := report.accuracy) is not None:
        lines += [("Accuracy", _accuracy(accuracy)), ("Against", _against(report, accuracy))]
        held += [
            f"{name} to {least:.2%}" for name, value, least in accuracy.gates() if value >= least
        ]
    lines += [("" if at else "Held", line) for at, line in enumerate(held)]
    lines += [
        ("" if at else "FAILED", text(line, "red")) for at, line in enumerate(report.failures())
    ]
    lines.append(("PASSED", text("every check", "green") if report.passed and held else None))
    return facts([*lines, *(("Warning", text(line, "yellow")) for line in report.warnings)])


def _accuracy(accuracy: Accuracy) -> str | None:
    if accuracy.top1 is None:
        return None
    if accuracy.miou is None:
        return f"top-1 {accuracy.top1:.2%}, top-5 {accuracy.top5:.2%} of {accuracy.samples:,}"
    images = counted(accuracy.samples, "image")
    return f"mIoU {accuracy.miou:.2%}, pixels {accuracy.top1:.2%}, over {images}"


def _against(report: RunReport, accuracy: Accuracy) -> str | None:
    if accuracy.agreement is None:
        return None
    theirs = _called(report.reference) if report.reference else "reference"
    ours = _called(report)
    has_masks = accuracy.miou is not None
    scores = (
        (accuracy.reference_miou, accuracy.miou)
        if has_masks
        else (accuracy.reference_top1, accuracy.top1)
    )
    pairs = zip(
        ("reference" if theirs == ours else theirs, ours, "agree"),
        (*scores, accuracy.agreement),
        strict=True,
    )
    return ", ".join(f"{name} {share:.1%}" for name, share in pairs if share is not None)


def _called(run: RunReport | ReferenceFacts) -> str:
    if run.backend == "onnx":
        return f"simulated {run.simulated}" if run.simulated else "float"
    return "emulated DLA" if run.emulated else "DLA" if run.backend == "dla" else "GPU"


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
