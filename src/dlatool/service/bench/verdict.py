"""A benchmark's gates, over all cores and on each."""

from dataclasses import replace

from dlatool.checks.gates import Baseline, Gate, judge, judge_power, judge_throughput
from dlatool.service.bench import statistics
from dlatool.service.bench.baseline import BEHIND_ITS_RATE, highest_clocks, software_and_board
from dlatool.service.bench.report import BenchReport
from dlatool.service.bench.request import BenchRequest
from dlatool.service.bench.timing import Timings
from dlatool.service.render.documents import plain


def judged(
    report: BenchReport, measurement: Timings, request: BenchRequest, baseline: Baseline | None
) -> BenchReport:
    options = request.gates
    rate = request.timing.rate
    gates, warnings = judge(options, baseline, report.latency_ms, report.noise_ms)
    if gates and len(measurement.by_core) > 1:
        # A slow core does few of the iterations, and so hardly moves the figures of all.
        for core in report.cores:
            noise = statistics.noise_of(measurement.by_core[core.core].kept)
            gates += judge(options, baseline, core.latency_ms, noise, core.core)[0]
    if baseline:
        now = plain(report.conditions)
        cores = list(measurement.by_core)
        changes = baseline.changes(software_and_board(now), highest_clocks(now), cores)
        warnings += [f"since the baseline, {change}" for change in changes]
        for index, gate in enumerate(gates):
            if changes and gate.kind == "baseline":
                gates[index] = replace(gate, remarks=[*changes, *(gate.remarks or ())])
    if measurement.is_behind:
        # Latency then depends on how long the queue was left to grow.
        reached = measurement.overall.count / measurement.elapsed
        behind = f"{BEHIND_ITS_RATE} {rate:g}: it reached {reached:.4g} a second"
        warnings.append(behind)
        if not gates and (request.save_baseline or request.new_baseline):
            # As a baseline, it would let almost anything pass.
            gates = [
                Gate("rate", "throughput", None, None, False, value_per_s=reached, limit_per_s=rate)
            ]
        gates = [
            replace(gate, passed=False, remarks=[behind, *(gate.remarks or ())]) for gate in gates
        ]
    throughput = report.throughput_per_s
    if rate and not measurement.is_behind:
        # Measured, it is a little less, for the time that the last iteration takes.
        throughput = rate * report.conditions.samples_per_iteration
    gates += judge_throughput(options, throughput)
    gates += judge_power(options, report.power.module_w if report.power else None)
    passed = all(gate.passed for gate in gates) if gates else None
    return replace(report, warnings=report.warnings + warnings, passed=passed, gates=gates or None)
