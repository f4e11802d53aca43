"""The view of `dlatool test`."""

from collections import Counter

from rich.console import RenderableType
from rich.text import Text

from dlatool.errors import DlatoolError
from dlatool.service.bench.report import BenchReport
from dlatool.service.render.tables import Cell, facts, number, table, text, to_text
from dlatool.service.test.report import CaseResult, SuiteReport
from dlatool.units import format_milliseconds

_STYLES = {
    "passed": "green",
    "valid": "green",
    "failed": "red",
    "error": "red",
    "skipped": "yellow",
}


def render(report: SuiteReport) -> str:
    cases = table(
        ["Case", "Status", "Backend", ">Max error", ">Top-1", ">mIoU", ">Timing", ">Seconds"],
        map(_row, report.cases),
    )
    # One cause, such as an unmet requirement, can stop many cases, and is told once.
    problems: dict[tuple[str, str | None], list[CaseResult]] = {}
    for case in report.cases:
        if case.message:
            problems.setdefault((case.message, case.hint), []).append(case)
    counts = Counter(case.status for case in report.cases)
    summary = ", ".join(f"{count} {status}" for status, count in counts.items()) or "no cases"
    if any(case.bench is not None and case.bench.emulated for case in report.cases):
        summary += ". * An emulator's time, not the DLA's."
    return to_text(
        [
            cases,
            _warnings(report.cases),
            *map(_problem, problems.values()),
            text(report.message, "red") if report.message else None,
            text(summary, "green" if report.passed else "red"),
        ]
    )


def _row(case: CaseResult) -> list[Cell]:
    comparisons = None if case.run is None else case.run.comparisons
    errors = [each.max_abs_error for each in comparisons or () if each.max_abs_error is not None]
    accuracy = None if case.run is None else case.run.accuracy
    top1 = miou = None
    if accuracy is not None and accuracy.miou is not None:
        miou = f"{accuracy.miou:.2%}"
    elif accuracy is not None and accuracy.top1 is not None:
        top1 = f"{accuracy.top1:.2%}"
    return [
        case.name,
        text(case.status, _STYLES[case.status]),
        None if case.first_report is None else case.first_report.backend,
        number(max(errors, default=None), 3),
        top1,
        miou,
        None if case.bench is None else _timing(case.bench),
        f"{case.duration_s:.1f}",
    ]


def _timing(report: BenchReport) -> Text:
    """Each statistic that a gate holds, where it is at its worst; or else the median."""
    by_value = sorted(report.gates or (), key=lambda gate: (not gate.passed, gate.value_ms or 0))
    worst = {gate.statistic: gate.figure.replace(" is ", " ") for gate in by_value}
    figures = worst.values() or [f"median {format_milliseconds(report.latency_ms.median)}"]
    return Text("\n".join(each + "*" * report.emulated for each in figures))


def _warnings(cases: list[CaseResult]) -> RenderableType | None:
    names: dict[str, list[str]] = {}
    for case in cases:
        for warning in dict.fromkeys(case.warnings):
            names.setdefault(warning, []).append(case.name)
    lines = [text(f"{', '.join(each)}: {warning}", "yellow") for warning, each in names.items()]
    return facts(("Warning", line) for line in lines) if lines else None


def _problem(cases: list[CaseResult]) -> RenderableType:
    first = cases[0]
    lines = [*(first.message or "").split("\n"), *([first.hint] if first.hint else [])]
    if first.exit_code == DlatoolError.exit_code:
        lines += first.log
    title = ", ".join(case.name for case in cases)
    label = f"Exit {first.exit_code}" if first.exit_code else "Skipped"
    return facts([(label, text(title, "bold")), *(("", line) for line in lines)])
