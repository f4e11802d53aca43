"""A suite's results as JUnit XML."""

import os
from xml.etree import ElementTree

from dlatool.errors import reporting
from dlatool.files.streams import is_stream
from dlatool.messages import printable
from dlatool.service.test.report import CaseResult, SuiteReport

_ELEMENTS = {"failed": "failure", "error": "error"}


def junit_document(report: SuiteReport) -> bytes:
    statuses = [case.status for case in report.cases]
    totals = {
        "name": printable(report.suite),
        "tests": str(len(statuses)),
        "failures": str(statuses.count("failed")),
        "errors": str(statuses.count("error")),
        "time": f"{sum(case.duration_s for case in report.cases):.3f}",
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, skipped=str(statuses.count("valid")))
    suite.extend(_testcase(case, report.suite) for case in report.cases)
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document + b"\n"


def may_replace(path: str) -> bool:
    """While a suite cannot be read its inputs are unknown, so only old results may go."""
    if is_stream(path) or not os.path.isfile(path):
        return True
    with reporting("read", path), open(path, "rb") as file:
        return file.read(5) in (b"", b"<?xml", b"<test")


def _testcase(case: CaseResult, suite: str) -> ElementTree.Element:
    # XML cannot hold control characters at all, so they are spelled out.
    element = ElementTree.Element(
        "testcase",
        name=printable(case.name),
        classname=printable(suite),
        time=f"{case.duration_s:.3f}",
    )
    if case.status == "valid":
        ElementTree.SubElement(element, "skipped", message="checked, and not run")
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
