"""A benchmark's gates, over all cores and on each."""

from dataclasses import replace

from dlatool.service.bench import statistics
from dlatool.service.bench.baseline import BEHIND_ITS_RATE, highest_clocks, software_and_board
from dlatool.service.bench.gates import Baseline, Gate, latency_gates, power_gates, throughput_gates
from dlatool.service.bench.report import BenchReport
from dlatool.service.bench.request import BenchRequest
from dlatool.service.bench.timing import Timings
from dlatool.service.render.documents import plain


def apply_gates(
    report: BenchReport, measurement: Timings, request: BenchRequest, baseline: Baseline | None
) -> BenchReport:
    """Return the report with its gates, their warnings, and whether it passed."""
    options = request.gates
    rate = request.timing.rate
    gates, warnings = latency_gates(options, baseline, report.latency_ms, report.noise_ms)
    if gates and len(measurement.by_core) > 1:
        # A slow core does few of the iterations, and so hardly moves the figures of all.
        for core in report.cores:
            noise = statistics.noise_of(measurement.by_core[core.core].kept)
            core_gates, _ = latency_gates(options, baseline, core.latency_ms, noise, core.core)
            gates += core_gates
    if baseline:
        now = plain(report.conditions)
        cores = list(measurement.by_core)
        changes = baseline.changes(software_and_board(now), highest_clocks(now), cores)
        warnings += [f"since the baseline, {change}" for change in changes]
        for index, gate in enumerate(gates):
            if changes and gate.kind == "baseline":
                gates[index] = _with_remarks(gate, changes)

    throughput = report.throughput_per_s
    if measurement.is_behind:
        gates, warning = _fail_for_falling_behind(gates, measurement, request)
        warnings.append(warning)
    elif rate:
        # The measured figure is a little less, by the time that the last iteration takes.
        throughput = rate * report.conditions.samples_per_iteration
    gates += throughput_gates(options, throughput)
    gates += power_gates(options, report.power.module_w if report.power else None)

    passed = all(gate.passed for gate in gates) if gates else None
    return replace(report, warnings=report.warnings + warnings, passed=passed, gates=gates or None)


def _fail_for_falling_behind(
    gates: list[Gate], measurement: Timings, request: BenchRequest
) -> tuple[list[Gate], str]:
    """Fail every latency gate, since latency then depends on how long the queue grew."""
    rate = request.timing.rate
    reached = measurement.overall.count / measurement.elapsed
    warning = f"{BEHIND_ITS_RATE} {rate:g}: it reached {reached:.4g} a second"
    if not gates and (request.save_baseline or request.new_baseline):
        # As a baseline, this run would let almost anything pass.
        gates = [
            Gate("rate", "throughput", None, None, False, value_per_s=reached, limit_per_s=rate)
        ]
    failed = [replace(_with_remarks(gate, [warning]), passed=False) for gate in gates]
    return failed, warning


def _with_remarks(gate: Gate, remarks: list[str]) -> Gate:
    return replace(gate, remarks=[*remarks, *(gate.remarks or ())])
