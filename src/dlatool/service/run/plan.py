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
from dlatool.checks.comparing.comparison import Comparison
from dlatool.checks.outputs import OutputFormat, OutputInfo
from dlatool.data.listing import warn_of_order
from dlatool.data.saving import Destination
from dlatool.errors import UsageError
from dlatool.files.io_paths import IoPaths, check_replaceable
from dlatool.runtime.stages.base import StageSpec
from dlatool.runtime.workloads import Workload, warn_of_raw_outputs
from dlatool.service.planning.inputs import open_workload
from dlatool.service.planning.model_options import ModelOptions
from dlatool.service.planning.plan import DryRun, Plan
from dlatool.service.planning.specs import choose_spec
from dlatool.service.planning.targets import refuse_calib_for_onnx_stages, warn_of_idle
from dlatool.service.run.reference import LiveReference, plan_reference
from dlatool.service.run.request import RunRequest
from dlatool.tensors.ports import DENSE, Ports

if TYPE_CHECKING:
    from dlatool.service.run.sensitivity import SensitivityRanker

_PREDICTIONS_HEADING = re.compile(r"\W*file\W+label\W+prediction")
_MAX_PICTURE_CHANNELS = 4
_DRY_RUN_BYTES_AT_ONCE = 1 << 22


@dataclass(frozen=True, slots=True)
class RunFiles:
    """Opened, and checked against the model."""

    workload: Workload
    planned: dict[str, OutputInfo]
    checker: Checker
    destination: Destination
    inputs_destination: Destination
    reference: LiveReference | None
    ranker: "SensitivityRanker | None"  # for --layers


def plan_run(
    request: RunRequest, stack: contextlib.ExitStack, dry_run: DryRun | None = None
) -> Plan[RunFiles]:
    spec = choose_spec(request.model_options, for_any_board=bool(dry_run))
    ranker = _sensitivity_ranker(request, spec) if request.layers else None
    made = dry_run.folders if dry_run else ()
    ports = None if spec.is_provisional else spec.ports()
    request.io_paths(spec, ports).check(made)
    if predictions := request.checks.predictions:
        check_replaceable(predictions, "a file of predictions", _PREDICTIONS_HEADING.match)
    return Plan(spec, request.reads, partial(_open_files, request, spec, made, ranker, stack))


def _sensitivity_ranker(request: RunRequest, spec: StageSpec) -> "SensitivityRanker":
    if not (spec.is_built or (spec.is_on_host and request.model_options.inputs.calib)):
        request.model_options.refuse(
            ["layers"], "it ranks the tensors of an int8 folder, or of an ONNX model with --calib"
        )
    from dlatool.service.run.sensitivity import sensitivity_ranker_for

    return sensitivity_ranker_for(spec)


def dry_run_of_run(request: RunRequest, dry_run: DryRun) -> list[Comparison]:
    """The plan, with every sample read and packed. It returns the comparisons that must fail."""
    with contextlib.ExitStack() as stack:
        files = plan_run(request, stack, dry_run).without_device()
        if files.reference:
            files.reference.spec.verify()
        run_bytes = sum(feed.tensor.size_bytes for feed in files.workload.feeds)
        for _ in files.workload.batches(1 + _DRY_RUN_BYTES_AT_ONCE // max(1, run_bytes), 1):
            pass
        for feed in files.workload.feeds:
            feed.check_is_not_rounded_away()
        if segmentation := files.checker.segmentation:
            for index in range(files.workload.samples):
                segmentation.masks.read(index)
    for warning in files.checker.warnings:
        messages.warn(warning)
    return files.checker.mismatches


def _name_unused_options(model_options: ModelOptions, ours: StageSpec, theirs: StageSpec) -> None:
    """With --expect, options that one model has no use for may be the other's."""
    unused = [] if ours.is_on_host or theirs.is_on_host else ["shape"]
    if ours.is_on_host and theirs.kind != StageSpec.kind:
        unused.append("scale")
    model_options.refuse(unused, f"neither {ours.path} nor its reference takes it")
    if ours.target.backend == "onnx" and "expect" in model_options.given:
        warn_of_idle(model_options, theirs.target.backend)
        if theirs.target.backend == "onnx" and not ours.is_on_host:
            refuse_calib_for_onnx_stages(model_options)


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
    spec: StageSpec,
    made: Sequence[str],
    ranker: "SensitivityRanker | None",
    stack: contextlib.ExitStack,
    ports: Ports,
) -> RunFiles:
    workload = open_workload(request.model_options, spec, ports, stack)
    planned = {}
    for tensor in ports.outputs:
        shape, dtype = workload.stored_as(tensor)
        available = workload.available if shape[0] == workload.samples else shape[0]
        stored = OutputFormat(dtype, workload.scale_of(tensor), spec.class_count(tensor.name))
        planned[tensor.name] = OutputInfo(
            shape, stored, tensor, available, workload.samples, _picture_sides(ports)
        )
    preprocessing = request.model_options.inputs.preprocessing
    reference = plan_reference(
        request.checks.expect, request.model_options, spec, workload, planned
    )
    live = reference.outputs if reference else None
    counts = {
        name: workload.inferences
        for name, output in planned.items()
        if output.tensor.layout != DENSE and output.shape[0] != workload.samples
    }
    checker = Checker(request.checks, planned, workload.named, preprocessing, stack, live, counts)
    _name_unused_options(request.model_options, spec, reference.spec if reference else spec)
    # Neither the files in folders nor, on a DLA, the outputs' names were known before.
    listings = (feed.dataset.listing for feed in workload.feeds if feed.dataset)
    listed = [*(path for each in listings if each for path in each.paths), *checker.paths]
    listed += [reference.spec.path, *reference.spec.reads] if reference else []
    io_paths = request.io_paths(spec, ports)
    io_paths.joined(IoPaths(listed if any(map(os.path.exists, io_paths.writes)) else ())).check(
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
