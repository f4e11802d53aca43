"""Running a loadable or a kernel, and judging its outputs."""

import contextlib
import hashlib
from collections.abc import Mapping, Sequence

from dlatool import messages
from dlatool.checks.compare import Output
from dlatool.data.saving import GrowingArrays
from dlatool.errors import DeviceError
from dlatool.process.locks import device_lock
from dlatool.reports import Progress, no_progress
from dlatool.runtime.feeds import Feed
from dlatool.runtime.runner import Batch, Runner
from dlatool.runtime.workloads import Workload, stream
from dlatool.service.run.plan import RunRequest, plan_run
from dlatool.service.run.report import InputSummary, RunReport
from dlatool.service.run.summaries import summarise_outputs
from dlatool.tensors.placement import Array
from dlatool.units import format_share

_NOTABLY_CLIPPED = 0.01


def run(request: RunRequest, progress: Progress = no_progress) -> RunReport:
    with contextlib.ExitStack() as open_files:
        plan = plan_run(request, open_files)
        blueprint, target = plan.blueprint, plan.blueprint.target
        with contextlib.ExitStack() as device:
            device.enter_context(device_lock(blueprint.lock_name, exclusive=False))
            runner, files = plan.open(device)
            workload, layers = files.workload, None
            if request.dump_layers:
                layers = GrowingArrays(request.dump_layers, workload.runs, open_files)
            arrays = _outputs_of(runner, workload, layers, progress)
        # Only now, since releasing a device can still bring a fault to light.
        files.destination.save(arrays)
        if layers:
            layers.save()
    doubts = blueprint.doubts_about(arrays)
    outputs = [Output(name, arrays[name], each.stored) for name, each in files.planned.items()]
    verdict = files.checker.judge(outputs, _input_hints(workload.feeds) + doubts)
    for doubt in (*doubts, *verdict.doubts):
        messages.warn(doubt)
    return RunReport(
        model=request.subject.model,
        sha256=hashlib.sha256(blueprint.data).hexdigest(),
        backend=target.backend,
        emulated=blueprint.emulated,
        core=target.core if target.backend == "dla" else None,
        samples=workload.samples,
        inputs=[_summarise_input(feed, workload.scales) for feed in workload.feeds],
        outputs=summarise_outputs(outputs, files.destination.paths, request.top),
        warnings=doubts + verdict.doubts,
        kernel=runner.stages[0].launch,
        passed=verdict.passed,
        comparisons=verdict.comparisons,
        accuracy=verdict.accuracy,
    )


def _outputs_of(
    runner: Runner, workload: Workload, layers: GrowingArrays | None, progress: Progress
) -> dict[str, Array]:
    done = 0

    def after_batch(batch: Batch, runs_done: int) -> None:
        nonlocal done
        done = runs_done
        if layers and batch.layers:
            layers.append(batch.layers)
        progress(runs_done, workload.runs)

    try:
        (arrays,) = stream(runner, [workload], after_batch)
    except DeviceError as fault:
        if workload.samples == 1:
            raise
        place = workload.samples_in(range(done, done + runner.capacity))
        raise DeviceError(f"at {place}: {fault}", fault.hint) from fault
    return arrays


def _input_hints(feeds: Sequence[Feed]) -> list[str]:
    return [
        f"{format_share(feed.clipped_share)} of the input was clipped ('{feed.tensor.name}')"
        for feed in feeds
        if feed.clipped_share >= _NOTABLY_CLIPPED
    ]


def _summarise_input(feed: Feed, scales: Mapping[str, float]) -> InputSummary:
    name, dtype = feed.tensor.name, feed.tensor.dtype
    return InputSummary(
        name, feed.shape, dtype, feed.source.label, scales.get(name), feed.clipped_share
    )
