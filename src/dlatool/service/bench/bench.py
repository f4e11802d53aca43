"""Measuring a loadable or a kernel, and judging the result."""

import contextlib
import hashlib
import os
import tempfile
from dataclasses import replace
from statistics import median

from dlatool import files, messages
from dlatool.errors import UnavailableError, UsageError
from dlatool.native.board.facts import Board, clocks_hz, read_board
from dlatool.native.board.sysroot import Sysroot
from dlatool.runtime.model import Model
from dlatool.runtime.session import LayerTime
from dlatool.service.bench import gates, statistics
from dlatool.service.bench.export import SampleLog
from dlatool.service.bench.report import BenchReport, Conditions, CoreResult, Readings
from dlatool.service.bench.subjects import Subject, open_device_code, open_loadable
from dlatool.service.bench.timing import Measurement, measure
from dlatool.service.loading import files_read_by, files_written_by, read_subject, refuse_flags
from dlatool.service.render.documents import report_document
from dlatool.service.reports import Progress, no_progress
from dlatool.service.requests import BenchRequest

_LAYER_RUNS = 5
_KEEPING_UP = 0.98


def bench(request: BenchRequest, progress: Progress = no_progress) -> BenchReport:
    check_request(request)
    baseline, root = gates.read_baseline(request.gates), Sysroot(request.sysroot)
    file = read_subject(request)
    for path in files_written_by(request):
        files.check_output(path, files_read_by(request))
    with contextlib.ExitStack() as scratch:
        log = None
        if request.export_samples:
            with files.reporting("use", "a temporary file"):
                log = SampleLog(scratch.enter_context(tempfile.TemporaryFile()))
        with contextlib.ExitStack() as stack:
            subject = (
                open_loadable(request, file, stack)
                if isinstance(file, Model)
                else open_device_code(request, file, stack)
            )
            conditions = _conditions(request, subject, root)
            if baseline:
                baseline.check_comparable(subject.backend, conditions)
            clock = _dla_clock(request, subject, conditions.before)
            if request.layers:
                _time_layers(subject, clock, 1)  # to find out now if it cannot be done
            measurement = measure(subject.lanes, request.timing, log, progress)
            conditions = replace(conditions, after=_readings(root, read_board(root)))
            layers = _time_layers(subject, clock, _LAYER_RUNS) if request.layers else None
        if log and request.export_samples:
            log.save(request.export_samples)
    report = _report(
        request, hashlib.sha256(file.data).hexdigest(), subject, measurement, conditions
    )
    judged, doubts = gates.judge(request.gates, baseline, report.latency_ms, report.noise_ms)
    report = replace(
        report,
        warnings=report.warnings + doubts,
        layers=layers,
        dla_clock_mhz=clock,
        passed=all(gate.passed for gate in judged) if judged else None,
        gates=judged or None,
    )
    for warning in report.warnings:
        messages.warn(warning)
    if request.save_baseline:
        files.write_bytes(request.save_baseline, report_document(report, "json").encode())
    return report


def check_request(request: BenchRequest) -> None:
    if request.timing.iterations and request.timing.duration is not None:
        raise UsageError(
            "--iterations fixes the count, so --duration would be ignored", "Keep one of them."
        )
    if request.dla_clock and not request.layers:
        refuse_flags(["--dla-clock"], "only --layers needs the clock")
    saved, exported = request.save_baseline, request.export_samples
    if saved and exported and os.path.realpath(saved) == os.path.realpath(exported):
        raise UsageError(
            "--save-baseline and --export-samples name the same file", "Choose another name."
        )


def _readings(root: Sysroot, board: Board | None) -> Readings:
    return Readings(clocks_hz(root), board.temperatures_c if board else {})


def _conditions(request: BenchRequest, subject: Subject, root: Sysroot) -> Conditions:
    board = read_board(root)
    return Conditions(
        board=board.model if board else None,
        module=board.module if board else None,
        jetpack=board.jetpack if board else None,
        power_mode=board.power_mode if board else None,
        device=subject.device,
        core_count=len({lane.core for lane in subject.lanes}),
        in_flight=request.timing.in_flight,
        rate_hz=request.timing.rate,
        include_transfers=request.timing.include_transfers,
        samples_per_iteration=subject.samples_per_iteration,
        before=_readings(root, board),
        after=None,
    )


def _dla_clock(request: BenchRequest, subject: Subject, readings: Readings) -> int | None:
    """In MHz. A guess would give wrong layer times without a sign."""
    if not request.layers or subject.backend != "dla":
        return None
    hertz = readings.clocks_hz.get(f"dla{subject.lanes[0].core}", 0)
    if clock := request.dla_clock or round(hertz / 1e6):
        return clock
    raise UnavailableError(
        "the DLA counts cycles, and its clock cannot be read here",
        "Give --dla-clock MHZ, or in a container --sysroot.",
    )


def _time_layers(subject: Subject, clock: int | None, runs: int) -> list[LayerTime]:
    """The median of several runs."""
    assert subject.time_layers is not None
    repeats = [subject.time_layers(clock or 0) for _ in range(runs)]
    return [
        LayerTime(
            times[0].name,
            median(each.start_ms for each in times),
            median(each.duration_ms for each in times),
        )
        for times in zip(*repeats, strict=False)
    ]


def _report(
    request: BenchRequest,
    sha256: str,
    subject: Subject,
    measurement: Measurement,
    conditions: Conditions,
) -> BenchReport:
    overall, rate = measurement.overall, request.timing.rate
    samples, latency = overall.kept, statistics.latency_of(overall)
    per_iteration = subject.samples_per_iteration * subject.repeats / measurement.elapsed
    warnings = statistics.doubts_about(samples)
    if rate and (reached := overall.count / measurement.elapsed) < _KEEPING_UP * rate:
        warnings.append(
            f"it does not keep up with --rate {rate:g}: it reached {reached:.4g} a second"
        )
    return BenchReport(
        model=request.model,
        sha256=sha256,
        backend=subject.backend,
        emulated=subject.emulated,
        interval=subject.interval + (", from when each was due" if rate else ""),
        iterations=overall.count,
        duration_s=measurement.elapsed,
        load_ms=subject.load_ms,
        first_ms=subject.first_ms,
        latency_ms=latency,
        noise_ms=statistics.noise_of(samples),
        throughput_per_s=overall.count * per_iteration,
        histogram=statistics.histogram_of(samples, latency),
        cores=[
            CoreResult(
                core,
                recorder.count,
                statistics.latency_of(recorder),
                recorder.count * per_iteration,
            )
            for core, recorder in measurement.by_core.items()
            if recorder.count
        ],
        conditions=conditions,
        warnings=warnings,
        kernel=subject.kernel,
        bandwidth_bytes_per_s=1000 * subject.kernel.argument_bytes / latency.median
        if subject.kernel and latency.median
        else None,
    )
