"""A request to run, and all that can be done with it before a device is touched."""

import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from dlatool import messages
from dlatool.checks.checker import Checker
from dlatool.checks.comparison import Comparison
from dlatool.checks.options import CheckOptions, Tolerances
from dlatool.checks.references import Planned, Stored
from dlatool.data.listing import warn_of_order
from dlatool.data.saving import Destination, folder_footprint
from dlatool.errors import UsageError
from dlatool.files.footprint import Footprint, check_replaceable
from dlatool.runtime.stages.stage import Blueprint
from dlatool.runtime.workloads import Workload, warn_of_raw_outputs
from dlatool.service.options.option import Given, record
from dlatool.service.planning.blueprints import choose_blueprint
from dlatool.service.planning.inputs import open_workload
from dlatool.service.planning.plan import Plan, Rehearsal, paths_of
from dlatool.service.planning.subject import ModelOptions
from dlatool.service.planning.targets import refuse_calib_for_onnx_stages, warn_of_idle
from dlatool.service.run.reference import LiveReference, plan_reference
from dlatool.tensors.names import NamedFile
from dlatool.tensors.ports import DENSE, Ports

if TYPE_CHECKING:
    from dlatool.service.run.simulation import HarmRanker

_PREDICTIONS_HEADING = re.compile(r"\W*file\W+label\W+prediction")
_MAX_PICTURE_CHANNELS = 4
_BYTES_REHEARSED_AT_ONCE = 1 << 22


@dataclass(frozen=True, slots=True)
class RunRequest:
    subject: ModelOptions
    checks: CheckOptions
    output: str | None = None
    save_inputs: str | None = None
    dump_layers: str | None = None
    layers: bool = False

    @property
    def reads(self) -> list[NamedFile]:
        return [*self.subject.reads, *self.checks.reads]

    def footprint(
        self, blueprint: Blueprint | None = None, ports: Ports | None = None
    ) -> Footprint:
        """The files that go into a folder are known only from the model."""
        inputs, outputs = (
            ([tensor.name for tensor in side] for side in ports) if ports else (None, None)
        )
        reads = paths_of(self.reads) + (blueprint.reads if blueprint else [])
        return Footprint(reads, list(filter(None, [self.checks.predictions]))).joined(
            Destination(self.output, outputs).footprint,
            Destination(self.save_inputs, inputs).footprint,
            folder_footprint(self.dump_layers, blueprint.layers if blueprint else []),
        )


def run_request(model: str, given: Given) -> RunRequest:
    checks = record(CheckOptions, given, tolerances=record(Tolerances, given))
    return record(RunRequest, given, subject=ModelOptions.of(model, given), checks=checks)


@dataclass(frozen=True, slots=True)
class RunFiles:
    """Opened, and checked against the model."""

    workload: Workload
    planned: dict[str, Planned]
    checker: Checker
    destination: Destination
    inputs_destination: Destination
    reference: LiveReference | None
    ranker: "HarmRanker | None"  # for --layers


def plan_run(
    request: RunRequest, stack: contextlib.ExitStack, rehearsal: Rehearsal | None = None
) -> Plan[RunFiles]:
    blueprint = choose_blueprint(request.subject, for_any_board=bool(rehearsal))
    ranker = _harm_ranker(request, blueprint) if request.layers else None
    made = rehearsal.folders if rehearsal else ()
    ports = None if blueprint.is_provisional else blueprint.ports()
    request.footprint(blueprint, ports).check(made)
    if predictions := request.checks.predictions:
        check_replaceable(predictions, "a file of predictions", _PREDICTIONS_HEADING.match)
    return Plan(
        blueprint, request.reads, partial(_open_files, request, blueprint, made, ranker, stack)
    )


def _harm_ranker(request: RunRequest, blueprint: Blueprint) -> "HarmRanker":
    if not (blueprint.is_built or (blueprint.is_on_host and request.subject.inputs.calib)):
        request.subject.refuse(
            ["layers"], "it ranks the tensors of an int8 folder, or of an ONNX model with --calib"
        )
    from dlatool.service.run.simulation import harm_ranker_for

    return harm_ranker_for(blueprint)


def rehearse_run(request: RunRequest, rehearsal: Rehearsal) -> list[Comparison]:
    """The plan, with every sample read and packed. It returns the comparisons that must fail."""
    with contextlib.ExitStack() as stack:
        files = plan_run(request, stack, rehearsal).without_device()
        if files.reference:
            files.reference.blueprint.verify()
        run_bytes = sum(feed.tensor.size_bytes for feed in files.workload.feeds)
        for _ in files.workload.batches(1 + _BYTES_REHEARSED_AT_ONCE // max(1, run_bytes), 1):
            pass
        for feed in files.workload.feeds:
            feed.check_is_not_rounded_away()
        if segmentation := files.checker.segmentation:
            for index in range(files.workload.samples):
                segmentation.masks.read(index)
    for doubt in files.checker.doubts:
        messages.warn(doubt)
    return files.checker.misfits


def _name_unused_options(subject: ModelOptions, ours: Blueprint, theirs: Blueprint) -> None:
    """With --expect, options that one model has no use for may be the other's."""
    unused = [] if ours.is_on_host or theirs.is_on_host else ["shape"]
    if ours.is_on_host and theirs.kind != Blueprint.kind:
        unused.append("scale")
    subject.refuse(unused, f"neither {ours.path} nor its reference takes it")
    if ours.target.backend == "onnx" and "expect" in subject.given:
        warn_of_idle(subject, theirs.target.backend)
        if theirs.target.backend == "onnx" and not ours.is_on_host:
            refuse_calib_for_onnx_stages(subject)


def _picture_sides(ports: Ports) -> tuple[int, ...] | None:
    """The height and width of the first input that has the shape of a picture."""
    for tensor in ports.inputs:
        if (
            len(tensor.shape) == 4
            and min(tensor.shape[1], tensor.shape[3]) <= _MAX_PICTURE_CHANNELS
        ):
            is_nchw = tensor.shape[1] <= _MAX_PICTURE_CHANNELS
            return tensor.shape[2:] if is_nchw else tensor.shape[1:3]
    return None


def _open_files(
    request: RunRequest,
    blueprint: Blueprint,
    made: Sequence[str],
    ranker: "HarmRanker | None",
    stack: contextlib.ExitStack,
    ports: Ports,
) -> RunFiles:
    workload = open_workload(request.subject, blueprint, ports, stack)
    planned = {}
    for tensor in ports.outputs:
        shape, dtype = workload.stored_as(tensor)
        available = workload.available if shape[0] == workload.samples else shape[0]
        stored = Stored(dtype, workload.scale_of(tensor), blueprint.class_count(tensor.name))
        planned[tensor.name] = Planned(
            shape, stored, tensor, available, workload.samples, _picture_sides(ports)
        )
    preprocessing = request.subject.inputs.preprocessing
    reference = plan_reference(request.checks.expect, request.subject, blueprint, workload, planned)
    live = reference.outputs if reference else None
    counts = {
        name: workload.runs
        for name, output in planned.items()
        if output.tensor.layout != DENSE and output.shape[0] != workload.samples
    }
    checker = Checker(request.checks, planned, workload.named, preprocessing, stack, live, counts)
    _name_unused_options(
        request.subject, blueprint, reference.blueprint if reference else blueprint
    )
    # Neither the files in folders nor, on a DLA, the outputs' names were known before.
    listings = (feed.dataset.listing for feed in workload.feeds if feed.dataset)
    listed = [*(path for each in listings if each for path in each.paths), *checker.paths]
    listed += [reference.blueprint.path, *reference.blueprint.reads] if reference else []
    footprint = request.footprint(blueprint, ports)
    footprint.joined(Footprint(listed if any(map(os.path.exists, footprint.writes)) else ())).check(
        made
    )
    warn_of_raw_outputs(ports.outputs)
    if workload.named and (request.output or request.save_inputs or request.dump_layers):
        warn_of_order(workload.named.listing)
    if request.save_inputs and (
        unknown := [each.name for each in ports.inputs if not each.placement]
    ):
        raise UsageError(
            f"--save-inputs cannot unpack '{unknown[0]}', whose layout is unknown", "Remove it."
        )
    inputs_destination = Destination(request.save_inputs, [each.name for each in ports.inputs])
    return RunFiles(
        workload,
        planned,
        checker,
        Destination(request.output, list(planned)),
        inputs_destination,
        reference,
        ranker,
    )
