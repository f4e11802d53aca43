"""Running a suite, each case in a process of its own: a DLA fault is permanent for a process."""

import fnmatch
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from dlatool import files, messages
from dlatool.errors import DeviceError, DlatoolError, UnavailableError, UsageError, explain
from dlatool.process import interrupts
from dlatool.process.isolated import run_isolated
from dlatool.service.bench.bench import bench
from dlatool.service.info.gather import info
from dlatool.service.loading import files_read_by, files_written_by
from dlatool.service.run.run import run
from dlatool.service.test.dry_run import check_case
from dlatool.service.test.junit import junit_document, may_replace
from dlatool.service.test.reading import Case, Grammar, Suite, read_suite
from dlatool.service.test.report import CaseResult, SuiteReport

_SECONDS_TO_CLEAN_UP = 5
_PATH_VARIABLES = ("DLATOOL_CACHE_DIR", "DLATOOL_LOCK_DIR", "DLATOOL_LIBCUDLA")


@dataclass(frozen=True, slots=True)
class SuiteRequest:
    suite: str
    junit: str | None = None
    check: bool = False
    patterns: tuple[str, ...] = ()
    shard: tuple[int, int] = (1, 1)
    backend: str | None = None
    sysroot: str | None = None


def run_suite(request: SuiteRequest, run_grammar: Grammar, bench_grammar: Grammar) -> SuiteReport:
    if request.junit:
        files.check_output(request.junit, [request.suite])
    overrides = {"backend": request.backend} if request.backend else {}
    try:
        suite = read_suite(request.suite, run_grammar, bench_grammar, overrides)
        cases = _selected(suite.cases, request)
    except DlatoolError as error:
        # Or CI would show the results of an earlier run.
        if request.junit and may_replace(request.junit):
            _finish(request, [CaseResult.of_error(request.suite, error)])
        raise
    _check_outputs(suite, request)
    results: list[CaseResult] = []
    try:
        _check_requirements(suite, request)
        for number, case in enumerate(cases, 1):
            results.append(_isolated(case, suite.folder, request))
            messages.tell(f"[{number}/{len(cases)}] {case.name}: {results[-1].status}")
    except (KeyboardInterrupt, DlatoolError) as raised:
        results += [
            CaseResult.of_error(case.name, explain(raised)) for case in cases[len(results) :]
        ]
    return _finish(request, results)


def _check_outputs(suite: Suite, request: SuiteRequest) -> None:
    """No case may write what any case reads: that could replace a reference before it is used."""
    requests = [each for case in suite.cases for each in (case.run, case.bench) if each]
    read = [
        request.suite,
        *(path for each in requests for path in files_read_by(each, suite.folder)),
    ]
    written = [
        os.path.join(suite.folder, path) for each in requests for path in files_written_by(each)
    ]
    files.check_apart([*written, *filter(None, [request.junit])], read)


def _finish(request: SuiteRequest, results: list[CaseResult]) -> SuiteReport:
    report = SuiteReport.of(request.suite, results)
    if request.junit:
        with interrupts.held():
            files.write_bytes(request.junit, junit_document(report))
    return report


def _selected(cases: Sequence[Case], request: SuiteRequest) -> list[Case]:
    matching = [
        case
        for case in cases
        if not request.patterns
        or any(
            each in case.name or fnmatch.fnmatchcase(case.name, each) for each in request.patterns
        )
    ]
    if not matching:
        raise UsageError(
            f"no case matches -k {' or '.join(request.patterns)}",
            f"The cases are {messages.quoted(case.name for case in cases)}.",
        )
    index, count = request.shard
    if index > len(matching):
        messages.note(f"shard {index} of {count} has no cases")
    return matching[index - 1 :: count]


def _check_requirements(suite: Suite, request: SuiteRequest) -> None:
    if request.check or not suite.require:
        return
    unmet = [
        str(each)
        for each in info(suite.require, request.sysroot).requirements or ()
        if not each.met
    ]
    if unmet:
        raise UnavailableError(
            "; ".join(unmet), "Run the suite on another board. `dlatool info` shows this one."
        )


def _isolated(case: Case, folder: str, request: SuiteRequest) -> CaseResult:
    if case.bench and request.sysroot:
        case = replace(case, bench=replace(case.bench, sysroot=os.path.abspath(request.sysroot)))
    started = time.monotonic()
    outcome = run_isolated(
        partial(_in_child, case, folder, request.check), grace=_SECONDS_TO_CLEAN_UP
    )
    result: CaseResult = outcome.value
    if result is None:
        died = DeviceError(
            f"the process {outcome.death}", "Read dmesg: a driver or the kernel likely ended it."
        )
        result = CaseResult.of_error(case.name, outcome.error or died)
    log = messages.pass_on_log(outcome.printed).splitlines()
    return replace(result, duration_s=time.monotonic() - started, log=log)


def _in_child(case: Case, folder: str, only_check: bool) -> CaseResult:
    # A case's paths are relative to the suite. The user's own, in the environment, are not.
    for name in _PATH_VARIABLES:
        if os.environ.get(name):
            os.environ[name] = os.path.abspath(os.environ[name])
    os.chdir(folder)
    if only_check:
        check_case(case)
        return CaseResult(case.name, "valid")
    ran = run(case.run) if case.run else None
    try:
        return CaseResult.of_reports(case.name, ran, bench(case.bench) if case.bench else None)
    except DlatoolError as error:
        # What the run found must not be lost with the benchmark.
        message = "\n".join([error.message, *(ran.failures() if ran else [])])
        return replace(CaseResult.of_error(case.name, error), message=message, run=ran)
