"""`dlatool run`."""

import contextlib
from collections.abc import Mapping, Sequence

from dlatool.checks.checker import Checker, Planned, check_options
from dlatool.checks.compare import Output
from dlatool.data.saving import Destination, GrowingArrays
from dlatool.runtime.feeds import Feed
from dlatool.runtime.model import Model
from dlatool.runtime.select import open_session
from dlatool.runtime.streaming import Workload, stream
from dlatool.service.loading import choose_target, feeds_for, files_read_by, lock_for, read_subject
from dlatool.service.reports import Progress, no_progress
from dlatool.service.requests import RunRequest
from dlatool.service.run.report import InputSummary, RunReport
from dlatool.service.run.summaries import summarise_outputs
from dlatool.tensors.layouts import Tensor
from dlatool.tensors.scales import resolve_scales
from dlatool.units import format_share

_NOTABLY_CLIPPED = 0.01


class Preparation:
    """The files of a run, opened and checked against a model's tensors."""

    def __init__(
        self,
        request: RunRequest,
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        stack: contextlib.ExitStack,
    ) -> None:
        self.scales = resolve_scales(inputs, outputs, request.inputs.calib, request.inputs.scale)
        self.feeds = feeds_for(inputs, request.inputs, self.scales, stack)
        self.workload = Workload.of(outputs, self.feeds)
        self.planned = {
            each.name: Planned(*self.workload.result_of(each), each) for each in outputs
        }
        image_paths = next((feed.image_paths for feed in self.feeds if feed.image_paths), [])
        self.checker = Checker(request.checks, self.planned, image_paths, stack)


def run(request: RunRequest, progress: Progress = no_progress) -> RunReport:
    check_options(request.checks)
    subject = read_subject(request)
    if isinstance(subject, Model):
        return _run_loadable(request, subject, progress)
    from dlatool.service.run.run_kernel import run_kernel

    return run_kernel(request, subject)


def _run_loadable(request: RunRequest, model: Model, progress: Progress) -> RunReport:
    target = choose_target(request.where, every_layer=request.dump_layers is not None)
    protected = files_read_by(request)
    with contextlib.ExitStack() as stack:
        stack.enter_context(lock_for(target, exclusive=False))
        session = stack.enter_context(open_session(model, target))
        prepared = Preparation(request, session.inputs, session.outputs, stack)
        destination = Destination(request.output, list(prepared.planned), protected)
        layers = None
        if request.dump_layers is not None:
            layers = GrowingArrays(request.dump_layers, prepared.workload.runs, protected, stack)
        arrays = stream(session, prepared.feeds, prepared.scales, progress, layers)
    # Only now, since releasing a device can still bring a fault to light.
    destination.save(arrays)
    outputs = [
        Output(
            name,
            array,
            prepared.planned[name].dtype,
            prepared.scales.get(name) if array.dtype.kind == "f" else None,
        )
        for name, array in arrays.items()
    ]
    verdict = prepared.checker.judge(outputs, _input_hints(prepared.feeds))
    return RunReport(
        model=request.model,
        backend=target.backend,
        emulated=target.emulated,
        core=None if target.emulated else target.core,
        samples=prepared.workload.samples,
        inputs=[_summarise_input(feed, prepared.scales) for feed in prepared.feeds],
        outputs=summarise_outputs(outputs, destination.paths, request.top),
        passed=verdict.passed,
        comparisons=verdict.comparisons,
        accuracy=verdict.accuracy,
    )


def _input_hints(feeds: Sequence[Feed]) -> list[str]:
    return [
        f"{format_share(feed.clipped_share)} of the input was clipped ('{feed.tensor.name}')"
        for feed in feeds
        if feed.clipped_share >= _NOTABLY_CLIPPED
    ]


def _summarise_input(feed: Feed, scales: Mapping[str, float]) -> InputSummary:
    tensor = feed.tensor
    shape = (feed.count, *tensor.shape[1:])
    return InputSummary(
        tensor.name,
        shape,
        tensor.dtype,
        feed.source.label,
        scales.get(tensor.name),
        feed.clipped_share,
    )
