"""A request to run, and all that can be done with it before a device is touched."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from dlatool import messages
from dlatool.checks.checker import Checker
from dlatool.checks.compare import Comparison
from dlatool.checks.limits import Stored
from dlatool.checks.options import CheckOptions, Tolerances
from dlatool.checks.references import Planned
from dlatool.data.saving import Destination, folder_footprint
from dlatool.files.footprint import Footprint
from dlatool.runtime.stages.stage import Blueprint
from dlatool.runtime.workloads import Workload, warn_of_raw_outputs
from dlatool.service.options.option import Given, record
from dlatool.service.planning.blueprints import choose_blueprint
from dlatool.service.planning.inputs import open_workload
from dlatool.service.planning.plan import Plan, Rehearsal, paths_of
from dlatool.service.planning.subject import Subject
from dlatool.tensors.names import NamedFile
from dlatool.tensors.ports import Ports

_BYTES_REHEARSED_AT_ONCE = 1 << 22


@dataclass(frozen=True, slots=True)
class RunRequest:
    subject: Subject
    checks: CheckOptions
    output: str | None = None
    top: int | None = None
    dump_layers: str | None = None

    @property
    def reads(self) -> list[NamedFile]:
        return [*self.subject.reads, *self.checks.expect, *filter(None, [self.checks.labels])]

    def footprint(
        self, blueprint: Blueprint | None = None, ports: Ports | None = None
    ) -> Footprint:
        """The files that go into a folder are known only from the model."""
        outputs = [tensor.name for tensor in ports.outputs] if ports else None
        reads = paths_of(self.reads) + (blueprint.headers if blueprint else [])
        return Footprint(reads).joined(
            Destination(self.output, outputs).footprint,
            folder_footprint(self.dump_layers, blueprint.layer_names if blueprint else []),
        )


def run_request(model: str, given: Given) -> RunRequest:
    checks = record(CheckOptions, given, tolerances=record(Tolerances, given))
    return record(RunRequest, given, subject=Subject.of(model, given), checks=checks)


@dataclass(frozen=True, slots=True)
class RunFiles:
    """Opened, and checked against the model."""

    workload: Workload
    planned: dict[str, Planned]
    checker: Checker
    destination: Destination


def plan_run(
    request: RunRequest, stack: contextlib.ExitStack, rehearsal: Rehearsal | None = None
) -> Plan[RunFiles]:
    blueprint = choose_blueprint(request.subject, for_any_board=bool(rehearsal))
    made = rehearsal.folders if rehearsal else ()
    ports = None if blueprint.is_provisional else blueprint.ports()
    request.footprint(blueprint, ports).check(made)
    return Plan(blueprint, request.reads, partial(_open_files, request, blueprint, made, stack))


def rehearse_run(request: RunRequest, rehearsal: Rehearsal) -> list[Comparison]:
    """The plan, with every sample read and packed. It returns the comparisons that must fail."""
    with contextlib.ExitStack() as stack:
        files = plan_run(request, stack, rehearsal).without_device()
        run_bytes = sum(feed.tensor.size_bytes for feed in files.workload.feeds)
        for _ in files.workload.batches(1 + _BYTES_REHEARSED_AT_ONCE // max(1, run_bytes)):
            pass
    for doubt in files.checker.doubts:
        messages.warn(doubt)
    return files.checker.misfits


def _open_files(
    request: RunRequest,
    blueprint: Blueprint,
    made: Sequence[str],
    stack: contextlib.ExitStack,
    ports: Ports,
) -> RunFiles:
    workload = open_workload(request.subject, blueprint, ports, stack)
    planned = {}
    for tensor in ports.outputs:
        shape, dtype = workload.stored_as(tensor)
        planned[tensor.name] = Planned(shape, Stored(dtype, workload.scale_of(tensor)), tensor)
    checker = Checker(request.checks, planned, workload.image_paths, stack)
    if blueprint.is_provisional:
        # Its outputs' names were not known when the rest was checked.
        request.footprint(blueprint, ports).check(made)
    workload.check_memory()
    warn_of_raw_outputs(ports.outputs)
    return RunFiles(workload, planned, checker, Destination(request.output, list(planned)))
