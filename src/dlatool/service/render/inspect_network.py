"""The view of `dlatool inspect-module` for an ONNX model. The first screen is the answer."""

import math
from collections.abc import Iterator

from rich.console import RenderableType

from dlatool.messages import counted, quoted
from dlatool.service.inspect_module.network import NetworkReport, NetworkTensor, Problem
from dlatool.service.render.tables import Cell, facts, number, table, text, to_text
from dlatool.units import format_shape

_ANSWERS = {
    "as_is": ("Yes, as it is", "green"),
    "rewritten": ("Yes, once it is rewritten", "green"),
    "cut": ("Yes, but for a tail that is left to the host", "yellow"),
    "no": ("No", "red"),
}
_COLOURS = {"dla": "green", "risky": "yellow", "refused": "red"}
_REMEDIES = {"fold": "folded", "rewrite": "rewritten", "cut": "cut off"}
_MAX_PROBLEMS = 6
_MAX_NAMES = 3


def render(report: NetworkReport, with_layers: bool, details: bool = False) -> str:
    verdicts = [each.verdict for each in report.nodes]
    counts = ", ".join(f"{verdicts.count(each):,} {each}" for each in _COLOURS if each in verdicts)
    answer: list[tuple[str, Cell]] = [
        ("Model", f"{report.path}, opset {report.opset}: {_brief(report.inputs)}"),
        (f"Fits {report.target.title()}", _answer(report)),
        ("On the DLA", _share(report)),
        ("Work", work_in_words(report.multiply_adds, report.built_multiply_adds)),
        ("Nodes", counts or "none"),
        ("Cut at", quoted(report.cut, 2 * _MAX_NAMES) if report.cut else None),
    ]
    closing: list[tuple[str, Cell]] = [
        ("Next", report.next_command or _way_forward(report)),
        ("", text("This is a prediction. trtexec has the last word.", "dim")),
        ("FAILED", text("--require-fit is not met", "red") if report.passed is False else None),
    ]
    problems = list(_problems(report.problems, None if with_layers else _MAX_PROBLEMS))
    return to_text(
        [
            facts(answer),
            facts(problems) if problems else None,
            _nodes(report) if with_layers else None,
            facts(closing),
        ]
    )


def work_in_words(original: int | None, built: int | None) -> str | None:
    """How rewriting has changed the multiply-adds. None if by under 1%."""
    if original is None or built is None or abs(built - original) <= original / 100:
        return None
    if not original:
        return f"{built:,} multiply-adds once rewritten; the original has none"
    return f"{built / original:.2f} times the original's multiply-adds, once rewritten"


def _answer(report: NetworkReport) -> Cell:
    words, colour = _ANSWERS[report.fits]
    if report.risks_left and report.fits != "no":
        words, colour = f"{words}, with {counted(report.risks_left, 'risk')} left", "yellow"
    return text(f"{words} (JetPack {report.jetpack})", colour)


def _way_forward(report: NetworkReport) -> str:
    if any(each.remedy is None for each in report.problems):
        return "Mend the first problem above; --layers lists every node."
    return "Check the export: the model has no layer for a DLA to run."


def _brief(tensors: list[NetworkTensor]) -> str:
    return _first_few([f"{each.name} {format_shape(each.shape or ())}" for each in tensors])


def _first_few(words: list[str]) -> str:
    more = len(words) - _MAX_NAMES
    return ", ".join(words[:_MAX_NAMES]) + (f" and {more} more" if more > 0 else "")


def _described(problem: Problem) -> str:
    count, reasons = len(problem.nodes), problem.reason
    if not count:
        return reasons
    if len(problem.other_reasons) == 1:
        reasons += f" / {problem.other_reasons[0]}"
    elif problem.other_reasons:
        reasons += ", and the like"
    if len(problem.ops) == 1:
        whose = f"{count:,} {problem.ops[0]}"
    else:
        whose = f"{count:,} nodes ({_first_few(problem.ops)})"
    return f"{whose}: {reasons}" + (
        f" (fix: {problem.rewritten_as})" if problem.rewritten_as else ""
    )


def _share(report: NetworkReport) -> str | None:
    if report.dla_share is None:
        return "unknown: the work of some nodes cannot be counted"
    # Rounded down, so that 100% means all.
    share = math.floor(1000 * report.dla_share) / 1000
    return (
        f"{share:.1%} of {report.multiply_adds:,} multiply-adds" if report.multiply_adds else None
    )


def _problems(problems: list[Problem], most: int | None) -> Iterator[tuple[str, Cell]]:
    for problem in problems[:most]:
        line = text(_described(problem))
        if problem.remedy:
            yield _REMEDIES[problem.remedy], line
            continue
        line.stylize(_COLOURS[problem.verdict])
        yield problem.verdict, line
        yield (
            "",
            f"At {quoted(problem.nodes, 1)}. {problem.advice}" if problem.nodes else problem.advice,
        )
    if most and len(problems) > most:
        yield "", text(f"--layers shows {counted(len(problems) - most, 'more cause')}.", "dim")


def _nodes(report: NetworkReport) -> RenderableType | None:
    return table(
        ["Node", "Operator", "Verdict", "Remedy", ">Multiply-adds", "Why"],
        (
            [
                each.name,
                each.op,
                text(each.verdict, _COLOURS[each.verdict]),
                each.remedy,
                number(each.multiply_adds or None),
                each.reason,
            ]
            for each in report.nodes
        ),
    )
