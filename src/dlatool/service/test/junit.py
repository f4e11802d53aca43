"""A suite's results as JUnit XML."""

import contextlib
import os
from dataclasses import asdict
from xml.etree import ElementTree

from dlatool.errors import DlatoolError, reporting
from dlatool.files.streams import is_stream
from dlatool.files.writing import check_writable, write_bytes
from dlatool.messages import printable
from dlatool.native.board.facts import Board
from dlatool.service.test.report import CaseResult, SuiteReport
from dlatool.service.test.variables import board_slug

_ELEMENTS = {"failed": "failure", "error": "error"}


def junit_document(report: SuiteReport) -> bytes:
    """Write a report as JUnit XML. A failure of the whole suite becomes one more case."""
    cases = list(report.cases)
    if report.message:
        cases.append(CaseResult(report.suite, "error", report.exit_code, report.message))
    statuses = [case.status for case in cases]
    totals = {
        "name": printable(report.suite),
        "tests": str(len(statuses)),
        "failures": str(statuses.count("failed")),
        "errors": str(statuses.count("error")),
        "time": f"{sum(case.duration_s for case in report.cases):.3f}",
    }
    root = ElementTree.Element("testsuites", totals)
    skipped = statuses.count("valid") + statuses.count("skipped")
    suite = ElementTree.SubElement(root, "testsuite", totals, skipped=str(skipped))
    suite.extend(_testcase(case, report) for case in cases)
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document + b"\n"


def replace_old_results(path: str, error: DlatoolError, suite: str) -> None:
    """Record that a suite did not start, so that CI does not show an earlier run's results."""
    with contextlib.suppress(DlatoolError):
        check_writable(path)
        if _may_replace(path):
            report = SuiteReport.of(suite, None, [CaseResult.of_error(suite, error)])
            write_bytes(path, junit_document(report))


def _may_replace(path: str) -> bool:
    """Only old results may be replaced, since the inputs of an unread suite are unknown."""
    if is_stream(path) or not os.path.isfile(path):
        return True
    with reporting("read", path), open(path, "rb") as file:
        return file.read(5) in (b"", b"<?xml", b"<test")


def _testcase(case: CaseResult, report: SuiteReport) -> ElementTree.Element:
    # XML cannot hold control characters at all, so they are spelled out.
    element = ElementTree.Element(
        "testcase",
        name=printable(case.name),
        classname=printable(report.suite),
        time=f"{case.duration_s:.3f}",
    )
    if case.name != report.suite:
        properties = ElementTree.SubElement(element, "properties")
        for name, value in _properties(case, report.board).items():
            if value is not None:
                ElementTree.SubElement(
                    properties, "property", name=name, value=printable(str(value))
                )
    if case.status in ("valid", "skipped"):
        reason = printable(case.message or "checked, and not run")
        ElementTree.SubElement(element, "skipped", message=reason)
    if case.status in _ELEMENTS:
        lines = [
            printable(line) for line in f"{case.message}\n{case.hint or ''}".strip().split("\n")
        ]
        problem = ElementTree.SubElement(
            element, _ELEMENTS[case.status], message=lines[0], type=f"exit {case.exit_code}"
        )
        problem.text = "\n".join(lines)
    if case.log:
        ElementTree.SubElement(element, "system-err").text = "\n".join(map(printable, case.log))
    return element


def _properties(case: CaseResult, board: Board | None) -> dict[str, object]:
    found: dict[str, object] = {"board": board_slug(board)}
    if board:
        found |= {"module": board.module, "jetpack": board.jetpack, "power_mode": board.power_mode}
    if (either := case.first_report) is not None:
        found |= {"model": either.model, "sha256": either.sha256, "backend": either.backend}
        found |= {"mode": either.mode, "simulated": either.simulated}
    if case.run is not None and case.run.accuracy is not None:
        for result in case.run.metric_results:
            found |= {f"accuracy_{key}": value for key, value in result.figures.items()}
        found["accuracy_samples"] = case.run.accuracy.samples
        found["accuracy_missing"] = case.run.accuracy.missing
    if (timed := case.bench) is not None:
        found |= {f"latency_{name}_ms": value for name, value in asdict(timed.latency_ms).items()}
        found["throughput_per_s"] = timed.throughput_per_s
    if timed is not None and (power := timed.power):
        found |= {"power_module_w": power.module_w, "power_idle_w": power.idle_w}
        found["energy_per_sample_mj"] = power.energy_per_sample_mj
        found["net_energy_per_sample_mj"] = power.net_energy_per_sample_mj
    return found
