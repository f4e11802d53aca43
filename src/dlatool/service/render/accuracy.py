"""Shows what a run's metrics found: their summaries, their gates and their tables."""

from rich.console import RenderableType

from dlatool.checks.accuracy import Accuracy
from dlatool.checks.comparing.comparison import Comparison
from dlatool.messages import counted
from dlatool.service.render.tables import number, table
from dlatool.service.run.report import ReferenceFacts, RunReport
from dlatool.units import format_share

_MAX_SEGMENTS_SHOWN = 40
_WORST_SHOWN = 5


def summary_lines(report: RunReport) -> list[tuple[str, str]]:
    """Returns the main figures as labelled lines, such as ("Accuracy", "top-1 97.50% ...")."""
    if report.accuracy is None:
        return []
    lines = {"Accuracy": _accuracy(report.accuracy), "Against": _against(report, report.accuracy)}
    return [(label, line) for label, line in lines.items() if line]


def passed_checks(report: RunReport) -> list[str]:
    """Describes each gate that passed. `report.failures()` describes the others."""
    lines = [
        f"'{comparison.name}' to {comparison.limits()}"
        for comparison in report.comparisons or ()
        if comparison.passed and comparison.limits()
    ]
    if report.accuracy is not None:
        gates = report.accuracy.gates()
        lines += [f"{name} to {least:.2%}" for name, value, least in gates if value >= least]
    return lines


def main_tables(report: RunReport) -> list[RenderableType | None]:
    """Returns the tables that belong beside the verdict, with a row for each output."""
    return [_comparisons(report.comparisons or [])]


def detail_tables(report: RunReport) -> list[RenderableType | None]:
    """Returns the longer tables, such as the worst samples and classes."""
    tables = [_worst_samples(report)]
    if report.accuracy is not None:
        tables += [_worst_classes(report.accuracy), _mistakes(report.accuracy)]
    return tables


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
