"""All that a suite reads and writes, so that no case can spoil or stand in for another's files."""

import contextlib
import os
from functools import partial

from dlatool.errors import DlatoolError
from dlatool.files.footprint import Footprint
from dlatool.process.isolated import run_isolated
from dlatool.service.planning.blueprints import choose_blueprint
from dlatool.service.planning.plan import paths_of
from dlatool.service.run.plan import RunRequest
from dlatool.service.test.reading import Suite


def footprint_of(suite: Suite) -> Footprint:
    # In a child, which can move to the suite's folder, and whose remarks the cases will repeat.
    outcome = run_isolated(partial(_in_its_folder, suite))
    if outcome.value is None:
        raise outcome.error or DlatoolError(f"listing the suite's files {outcome.death}")
    footprint: Footprint = outcome.value
    return footprint.under("" if suite.folder == "." else suite.folder)


def _in_its_folder(suite: Suite) -> Footprint:
    os.chdir(suite.folder)
    runs = [_of_run(case.run) for case in suite.cases if case.run]
    return Footprint().joined(
        *runs, *(case.bench.footprint() for case in suite.cases if case.bench)
    )


def _of_run(request: RunRequest) -> Footprint:
    """As much as can be known. What is wrong with a case is for that case to report."""
    footprint = Footprint(paths_of(request.reads))
    with contextlib.suppress(DlatoolError):
        footprint = request.footprint()
        if footprint.folders:
            blueprint = choose_blueprint(request.subject, for_any_board=True)
            footprint = request.footprint(blueprint, blueprint.ports())
    return footprint
