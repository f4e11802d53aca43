"""Running a loadable or a kernel, and judging its outputs."""

import contextlib
import hashlib
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import replace

from dlatool import messages
from dlatool.checks.checker import Checker, Verdict
from dlatool.data.saving import GrowingArrays
from dlatool.errors import DeviceError
from dlatool.files.writing import write_bytes
from dlatool.options.values import ALL_CORES
from dlatool.process.locks import device_lock
from dlatool.reports import Progress, no_progress
from dlatool.runtime.feeds import Feed
from dlatool.runtime.pool import RunnerPool
from dlatool.runtime.runner import NO_LOCK, Lock, PackedBatch
from dlatool.runtime.stages.base import StageSpec
from dlatool.runtime.workloads import Workload, note_unscaled_outputs
from dlatool.service.planning.plan import Plan
from dlatool.service.run.plan import RunFiles, plan_run
from dlatool.service.run.reference import LiveReference
from dlatool.service.run.report import InputSummary, ReferenceFacts, RunReport
from dlatool.service.run.request import RunRequest
from dlatool.service.run.summaries import Summariser
from dlatool.service.stages import stage_facts
from dlatool.units import format_share

_NOTABLY_CLIPPED = 0.01


def run(request: RunRequest, progress: Progress = no_progress) -> RunReport:
    with contextlib.ExitStack() as open_files, contextlib.ExitStack() as temporary_files:
        plan = plan_run(request, open_files)
        spec, target = plan.spec, plan.spec.target
        with contextlib.ExitStack() as device:

            def hold(core: StageSpec) -> Lock:
                device.enter_context(device_lock(core.lock_names, exclusive=False))
                return NO_LOCK

            pool, files = plan.open_pool(
                device, request.model_options.where.core == ALL_CORES, hold
            )
            workload, results = files.workload, _Results(request, spec, files, temporary_files)
            note_unscaled_outputs(workload.outputs, workload.scales)
            passing = device.enter_context(
                contextlib.closing(_passing(pool, workload, results, progress))
            )
            if files.reference:
                _run_reference(files.reference, passing, files.checker, device, hold)
            for _ in passing:
                pass
            for feed in workload.feeds:
                feed.check_is_not_rounded_away()
            verdict = files.checker.judge(workload.files, _input_hints(workload.feeds))
            verdict = _with_trials(verdict, pool, files)
        layers = files.ranker.rank(workload, progress) if files.ranker else None
        # Only now, since releasing a device can still bring a fault to light.
        results.save()
    for warning in verdict.warnings:
        messages.warn(warning)
    faults = [*results.faults, *spec.faults()]
    cores = [core for each in pool.cores for core in each.dla_cores]
    return RunReport(
        model=request.model_options.model,
        sha256=hashlib.sha256(spec.data).hexdigest(),
        backend=target.backend,
        emulated=spec.emulated,
        mode=target.mode,
        core=cores[0] if len(cores) == 1 else None,
        cores=cores,
        samples=workload.samples,
        inputs=[_summarise_input(feed, workload.scales) for feed in workload.feeds],
        outputs=[
            each.summary(files.destination.paths.get(name))
            for name, each in results.summarisers.items()
        ],
        warnings=verdict.warnings,
        simulated=spec.simulated,
        unscaled=spec.unscaled,
        layers=layers,
        reference=_reference_facts(files.reference.spec) if files.reference else None,
        kernel=pool.first.stage.launch,
        stages=list(map(stage_facts, pool.first.stage.parts)) or None,
        passed=False if faults else verdict.passed,
        faults=faults or None,
        comparisons=verdict.comparisons,
        accuracy=verdict.accuracy,
    )


class _Results:
    """Hands each batch to all that is to see it, and keeps none."""

    def __init__(
        self,
        request: RunRequest,
        spec: StageSpec,
        files: RunFiles,
        temporary_files: contextlib.ExitStack,
    ) -> None:
        self._spec, self._files, self._predictions = (
            spec,
            files,
            request.checks.predictions,
        )
        workload, top = files.workload, request.checks.top
        self._faults: dict[str, str] = {}  # the first about each output
        self.needs_samples = bool(files.inputs_destination.paths or files.reference)
        self.summarisers = {
            name: Summariser(each, top, files.checker.names, workload.files)
            for name, each in files.planned.items()
        }
        outputs = {each.name: workload.result_of(each) for each in workload.outputs}
        inputs = {feed.tensor.name: (feed.shape_as_read, "float32") for feed in workload.feeds}
        self._outputs = files.destination.open(outputs, temporary_files)
        self._inputs = files.inputs_destination.open(inputs, temporary_files)
        self._layers = (
            GrowingArrays(request.dump_layers, _layer_rows(spec, workload), temporary_files)
            if request.dump_layers
            else None
        )

    @property
    def faults(self) -> list[str]:
        return list(self._faults.values())

    def add(self, batch: PackedBatch) -> None:
        workload = self._files.workload
        arrays = workload.unpacked(batch)
        self._faults = self._spec.faults_in(arrays) | self._faults
        self._files.checker.add(arrays)
        self._outputs.append(arrays)
        for name, summariser in self.summarisers.items():
            summariser.add(arrays[name])
        for piece in batch.samples:
            if self._files.reference:
                self._files.reference.relay.give(piece)
            if self._files.inputs_destination.paths:
                pairs = zip(workload.feeds, piece, strict=True)
                self._inputs.append(
                    {feed.tensor.name: feed.in_real_values(each) for feed, each in pairs}
                )
        if self._layers:
            for layers in batch.layers:
                self._layers.append(layers)

    def save(self) -> None:
        self._outputs.finish()
        self._inputs.finish()
        if self._layers:
            self._layers.save()
        if self._predictions:
            workload = self._files.workload
            label = workload.feeds[0].source.label if workload.feeds else ""
            write_bytes(
                self._predictions,
                self._files.checker.predictions(workload.files, label, workload.samples),
            )


def _layer_rows(spec: StageSpec, workload: Workload) -> dict[str, int]:
    """A short last batch is trimmed, where a layer has a row for each sample."""
    return {
        name: workload.samples if rows == workload.batch else rows * workload.inferences
        for name, rows in spec.layers.items()
    }


def _passing(
    pool: RunnerPool, workload: Workload, results: _Results, progress: Progress
) -> Generator[None, None, None]:
    """Each step takes one batch through."""
    # A job at work and one waiting, for each runner.
    max_in_flight = 2 * pool.max_runners
    with contextlib.closing(
        workload.batches(pool.batch_inferences, max_in_flight, results.needs_samples)
    ) as batches:
        try:
            for batch in pool.map(batches, max_in_flight):
                results.add(batch)
                progress(batch.first_inference + batch.inferences, workload.inferences)
                yield
        except DeviceError as fault:
            if workload.samples == 1 or not pool.failed_on:
                raise
            raise DeviceError(
                f"at {workload.samples_in(pool.failed_on)}: {fault}", fault.hint
            ) from fault


def _run_reference(
    reference: LiveReference,
    passing: Iterator[None],
    checker: Checker,
    device: contextlib.ExitStack,
    hold: Callable[[StageSpec], Lock],
) -> None:
    """It draws each batch through the model under test when it needs that batch's samples."""
    plan = Plan(reference.spec, [], reference.relay.for_ports)
    pool, workload = plan.open_pool(device, False, hold)
    reference.relay.advance = passing.__next__
    max_in_flight = 2 * pool.max_runners
    with contextlib.closing(workload.batches(pool.batch_inferences, max_in_flight)) as batches:
        for batch in pool.map(batches, max_in_flight):
            outputs = workload.unpacked(batch)
            checker.add_reference({ours: outputs[its] for ours, its in reference.theirs.items()})


def _reference_facts(spec: StageSpec) -> ReferenceFacts:
    digest, backend = hashlib.sha256(spec.data).hexdigest(), spec.target.backend
    return ReferenceFacts(spec.path, digest, backend, spec.emulated, spec.simulated)


def _with_trials(verdict: Verdict, pool: RunnerPool, files: RunFiles) -> Verdict:
    """With a hint on preprocessing for the first comparison that failed."""
    comparisons = list(verdict.comparisons or ())
    failed = next((each for each in comparisons if not each.passed and each.worst_samples), None)
    # A live reference was given the same samples, however they were made.
    if (
        failed is None
        or files.reference
        or not any(feed.dataset and feed.dataset.is_pictures for feed in files.workload.feeds)
    ):
        return verdict
    from dlatool.service.run.preprocessing_hints import hint_on_preprocessing

    comparer, sample = files.checker.comparers[failed.name], failed.worst_samples[0].index
    if hint := hint_on_preprocessing(pool.first, files.workload, comparer, sample):
        comparisons[comparisons.index(failed)] = replace(failed, hints=[*failed.hints, hint])
    return replace(verdict, comparisons=comparisons)


def _input_hints(feeds: Sequence[Feed]) -> list[str]:
    return [
        f"{format_share(feed.clipped_share)} of the input was clipped ('{feed.tensor.name}')"
        for feed in feeds
        if feed.clipped_share >= _NOTABLY_CLIPPED
    ]


def _summarise_input(feed: Feed, scales: Mapping[str, float]) -> InputSummary:
    name, dtype = feed.tensor.name, feed.tensor.dtype
    scale = feed.tensor.rounding.scale if feed.tensor.rounding else scales.get(name)
    return InputSummary(name, feed.shape, dtype, feed.source.label, scale, feed.clipped_share)
