"""Running a suite, each case in a process of its own: a DLA fault is permanent for a process."""

import fnmatch
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from dlatool import messages
from dlatool.errors import (
    EXIT_CHECK_FAILED,
    DeviceError,
    DlatoolError,
    UnavailableError,
    UsageError,
    explain,
    reporting,
)
from dlatool.files.footprint import Footprint
from dlatool.files.writing import write_bytes
from dlatool.process import interrupts
from dlatool.process.isolated import run_isolated
from dlatool.service.bench.bench import bench
from dlatool.service.bench.plan import rehearse_bench
from dlatool.service.info.gather import InfoRequest, info
from dlatool.service.planning.plan import Rehearsal
from dlatool.service.run.plan import rehearse_run
from dlatool.service.run.run import run
from dlatool.service.test.footprints import footprint_of
from dlatool.service.test.junit import junit_document, may_replace
from dlatool.service.test.reading import Case, Suite, read_suite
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


def run_suite(request: SuiteRequest) -> SuiteReport:
    results_file = Footprint([request.suite], [request.junit] if request.junit else [])
    results_file.check()
    footprint = None
    try:
        suite = read_suite(request.suite, request.backend)
        footprint = footprint_of(suite).joined(Footprint([request.suite]))
        footprint.check_apart()
        cases = _selected(suite.cases, request)
    except DlatoolError as error:
        _replace_old_results(request, error, footprint)
        raise
    footprint.joined(results_file).check_apart()
    if request.sysroot and not suite.require and not any(case.bench for case in cases):
        messages.warn("--sysroot has no effect: the suite has no `require` and no benchmark")
    results: list[CaseResult] = []
    try:
        _check_requirements(suite, request)
        made: list[str] = []
        for number, case in enumerate(cases, 1):
            rehearsal = Rehearsal(made) if request.check else None
            results.append(_isolated(case, suite.folder, request, rehearsal))
            made += case.folders if not results[-1].exit_code else ()
            messages.tell(f"[{number}/{len(cases)}] {case.name}: {results[-1].status}")
    except (KeyboardInterrupt, DlatoolError) as raised:
        results += [
            CaseResult.of_error(case.name, explain(raised)) for case in cases[len(results) :]
        ]
    return _finish(request, results)


def _replace_old_results(
    request: SuiteRequest, error: DlatoolError, footprint: Footprint | None
) -> None:
    """Or CI would show those of an earlier run."""
    if request.junit and may_replace(request.junit):
        if footprint:
            Footprint(footprint.reads, [request.junit]).check_apart()
        _finish(request, [CaseResult.of_error(request.suite, error)])


def _finish(request: SuiteRequest, results: list[CaseResult]) -> SuiteReport:
    report = SuiteReport.of(request.suite, results)
    if request.junit:
        with interrupts.held():
            write_bytes(request.junit, junit_document(report))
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
        for each in info(InfoRequest(suite.require, request.sysroot)).requirements or ()
        if not each.met
    ]
    if unmet:
        raise UnavailableError(
            "; ".join(unmet), "Run the suite on another board. `dlatool info` shows this one."
        )


def _isolated(
    case: Case, folder: str, request: SuiteRequest, rehearsal: Rehearsal | None
) -> CaseResult:
    if case.bench and request.sysroot:
        case = replace(case, bench=replace(case.bench, sysroot=os.path.abspath(request.sysroot)))
    started = time.monotonic()
    outcome = run_isolated(partial(_in_child, case, folder, rehearsal), grace=_SECONDS_TO_CLEAN_UP)
    result: CaseResult = outcome.value
    if result is None:
        died = DeviceError(
            f"the process {outcome.death}", "Read dmesg: a driver or the kernel likely ended it."
        )
        result = CaseResult.of_error(case.name, outcome.error or died)
    log = messages.pass_on_log(outcome.printed).splitlines()
    return replace(result, duration_s=time.monotonic() - started, log=log)


def _rehearsed(case: Case, rehearsal: Rehearsal) -> CaseResult:
    misfits = rehearse_run(case.run, rehearsal) if case.run else []
    if case.bench:
        rehearse_bench(case.bench, rehearsal)
    if misfits:
        message = "\n".join(line for misfit in misfits for line in misfit.explanation())
        return CaseResult(case.name, "error", EXIT_CHECK_FAILED, message, "Correct the reference.")
    return CaseResult(case.name, "valid")


def _in_child(case: Case, folder: str, rehearsal: Rehearsal | None) -> CaseResult:
    # A case's paths are relative to the suite. The user's own, in the environment, are not.
    for name in _PATH_VARIABLES:
        if os.environ.get(name):
            os.environ[name] = os.path.abspath(os.environ[name])
    with reporting("enter", folder):
        os.chdir(folder)
    if rehearsal:
        return _rehearsed(case, rehearsal)
    ran = run(case.run) if case.run else None
    try:
        return CaseResult.of_reports(case.name, ran, bench(case.bench) if case.bench else None)
    except DlatoolError as error:
        # What the run found must not be lost with the benchmark.
        message = "\n".join([error.message, *(ran.failures() if ran else [])])
        return replace(CaseResult.of_error(case.name, error), message=message, run=ran)
