"""Running a suite, each case in a process of its own: a DLA fault is permanent for a process."""

import fnmatch
import os
import time
from collections.abc import Sequence
from dataclasses import replace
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
from dlatool.files.io_paths import IoPaths
from dlatool.files.writing import write_bytes
from dlatool.native.board.facts import read_board
from dlatool.native.board.sysroot import Sysroot
from dlatool.process import interrupts
from dlatool.process.isolated import run_isolated
from dlatool.service.bench.bench import bench
from dlatool.service.bench.plan import dry_run_of_bench
from dlatool.service.info.gather import info
from dlatool.service.info.request import InfoRequest
from dlatool.service.info.requirements import check_requirements, parse_requirement
from dlatool.service.planning.plan import DryRun
from dlatool.service.run.plan import dry_run_of_run
from dlatool.service.run.run import run
from dlatool.service.test.io_paths import io_paths_of
from dlatool.service.test.junit import junit_document
from dlatool.service.test.places import slug_of
from dlatool.service.test.reading import Case, Suite, read_suite
from dlatool.service.test.report import ANOTHER_BOARD, CaseResult, SuiteReport
from dlatool.service.test.request import SuiteRequest

_SECONDS_TO_CLEAN_UP = 5
_PATH_VARIABLES = ("DLATOOL_CACHE_DIR", "DLATOOL_LOCK_DIR", "DLATOOL_LIBCUDLA")


def run_suite(request: SuiteRequest) -> SuiteReport:
    results_file = IoPaths([request.suite], [request.junit] if request.junit else [])
    results_file.check()
    board = read_board(Sysroot(request.sysroot))
    suite = read_suite(request.suite, request.backend, slug_of(board))
    matching = _matching(suite.cases, request.patterns)
    index, count = request.shard
    if not (cases := matching[index - 1 :: count]):
        messages.note(f"shard {index} of {count} has no cases")
    if request.update_baselines:
        # Of every shard's cases, since one shard may well have none to save.
        if not any(case.bench and case.bench.gates.baseline for case in matching):
            raise UsageError(
                "--update-baselines has nothing to save: no case here has a `baseline`",
                "Give a case `bench: {baseline: FILE}`, or remove --update-baselines.",
            )
        suite, cases = _updating(suite, cases)
    io_paths_of(suite).joined(results_file).check_apart()
    results: list[CaseResult] = []
    every_case_is_skipped = False
    try:
        unmet = _unmet_requirements(suite, request)
        every_case_is_skipped = all(unmet.get(case.name) for case in matching)
        made: list[str] = []
        for number, case in enumerate(cases, 1):
            if reason := unmet.get(case.name):
                results.append(CaseResult(case.name, "skipped", message=reason))
            else:
                dry_run = DryRun(made) if request.check else None
                results.append(_isolated(case, suite.folder, request, dry_run))
                made += case.folders if not results[-1].exit_code else ()
            messages.tell(f"[{number}/{len(cases)}] {case.name}: {results[-1].status}")
    except (KeyboardInterrupt, DlatoolError) as raised:
        results += [
            CaseResult.of_error(case.name, explain(raised)) for case in cases[len(results) :]
        ]
    report = SuiteReport.of(request.suite, board, results, every_case_is_skipped)
    if request.junit:
        with interrupts.held():
            write_bytes(request.junit, junit_document(report))
    return report


def _matching(cases: Sequence[Case], patterns: Sequence[str]) -> list[Case]:
    def matches(case: Case, pattern: str) -> bool:
        return pattern in case.name or fnmatch.fnmatchcase(case.name, pattern)

    for pattern in patterns:
        if not any(matches(case, pattern) for case in cases):
            raise UsageError(
                f"no case matches -k {pattern}",
                f"The cases are {messages.quoted(case.name for case in cases)}.",
            )
    if not patterns:
        return list(cases)
    return [case for case in cases if any(matches(case, pattern) for pattern in patterns)]


def _updating(suite: Suite, chosen: Sequence[Case]) -> tuple[Suite, list[Case]]:
    """The chosen cases write their baselines, and no case reads one."""
    names, cases = {case.name for case in chosen}, []
    for case in suite.cases:
        if case.bench and (path := case.bench.gates.baseline):
            gates = replace(case.bench.gates, baseline=None, max_regression=None)
            new = path if case.name in names else None
            case = replace(case, bench=replace(case.bench, gates=gates, new_baseline=new))
        cases.append(case)
    return replace(suite, cases=cases), [case for case in cases if case.name in names]


def _unmet_requirements(suite: Suite, request: SuiteRequest) -> dict[str, str]:
    """Why each case is to be skipped, if it is. If the suite's own are not met, that is raised."""
    if request.check or not (suite.require or any(case.require for case in suite.cases)):
        return {}
    machine = info(InfoRequest(sysroot=request.sysroot))

    def unmet(wanted: Sequence[str]) -> str:
        checked = check_requirements(machine, list(map(parse_requirement, wanted)))
        return "; ".join(str(each) for each in checked if not each.met)

    if reason := unmet(suite.require):
        raise UnavailableError(reason, ANOTHER_BOARD)
    return {case.name: unmet(case.require) for case in suite.cases}


def _isolated(case: Case, folder: str, request: SuiteRequest, dry_run: DryRun | None) -> CaseResult:
    if case.bench and request.sysroot:
        case = replace(case, bench=replace(case.bench, sysroot=os.path.abspath(request.sysroot)))
    started = time.monotonic()
    outcome = run_isolated(partial(_in_child, case, folder, dry_run), grace=_SECONDS_TO_CLEAN_UP)
    result: CaseResult = outcome.value
    if result is None:
        died = DeviceError(
            f"the process {outcome.death}", "Read dmesg: a driver or the kernel likely ended it."
        )
        result = CaseResult.of_error(case.name, outcome.error or died)
    log = messages.pass_on_log(outcome.printed).splitlines()
    warnings = [line.removeprefix("warning: ") for line in log if line.startswith("warning: ")]
    return replace(result, duration_s=time.monotonic() - started, log=log, warnings=warnings)


def _dry_run_of(case: Case, dry_run: DryRun) -> CaseResult:
    mismatches = dry_run_of_run(case.run, dry_run) if case.run else []
    if case.bench:
        dry_run_of_bench(case.bench, dry_run)
    if mismatches:
        message = "\n".join(line for mismatch in mismatches for line in mismatch.explanation())
        return CaseResult(case.name, "error", EXIT_CHECK_FAILED, message, "Correct the reference.")
    return CaseResult(case.name, "valid")


def _in_child(case: Case, folder: str, dry_run: DryRun | None) -> CaseResult:
    # A case's paths are relative to the suite. The user's own, in the environment, are not.
    for name in _PATH_VARIABLES:
        if os.environ.get(name):
            os.environ[name] = os.path.abspath(os.environ[name])
    with reporting("enter", folder):
        os.chdir(folder)
    if dry_run:
        return _dry_run_of(case, dry_run)
    ran = run(case.run) if case.run else None
    timed = case.bench
    is_wrong = ran is not None and ran.passed is False
    if timed and is_wrong and (timed.save_baseline or timed.new_baseline):
        messages.warn("no baseline is saved, since the outputs are wrong")
        timed = replace(timed, save_baseline=None, new_baseline=None)
    try:
        return CaseResult.of_reports(case.name, ran, bench(timed) if timed else None)
    except DlatoolError as error:
        # What the run found must not be lost with the benchmark.
        message = "\n".join([error.message, *([] if ran is None else ran.failures())])
        return replace(CaseResult.of_error(case.name, error), message=message, run=ran)
