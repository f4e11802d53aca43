"""Holding a benchmark to --max-latency, --min-throughput, --max-power and --baseline."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from dlatool.checks.options import GateOptions
from dlatool.errors import UnavailableError
from dlatool.reports import Checked, optional
from dlatool.units import format_milliseconds

DEFAULT_REGRESSION = 0.05
_SAME_CLOCK = 0.01


@dataclass(frozen=True, slots=True)
class Latency:
    min: float
    median: float
    mean: float
    p90: float
    p95: float
    p99: float
    max: float


@dataclass(frozen=True, slots=True)
class Gate(Checked):
    kind: str  # "max-latency", "baseline", "min-throughput", "rate" or "max-power"
    statistic: str
    value_ms: float | None
    limit_ms: float | None
    passed: bool
    baseline_ms: float | None = optional()
    noise_ms: float | None = optional()
    core: int | None = optional()  # None for all together
    value_per_s: float | None = optional()
    limit_per_s: float | None = optional()
    value_w: float | None = optional()
    limit_w: float | None = optional()
    remarks: list[str] | None = optional()

    @property
    def figure(self) -> str:
        place = "" if self.core is None else f"core {self.core}'s "
        if self.value_w is not None:
            return f"{self.statistic} is {self.value_w:.5g} W"
        if self.value_ms is None:
            return f"{self.statistic} is {self.value_per_s:,.5g} a second"
        return f"{place}{self.statistic} is {format_milliseconds(self.value_ms)}"

    def __str__(self) -> str:
        words = self.figure
        if self.baseline_ms and self.value_ms is not None:
            words += f", {self.value_ms / self.baseline_ms - 1:+.1%} on the baseline"
        return "; ".join([words, f"the limit is {self._limit}", *(self.remarks or ())])

    @property
    def _limit(self) -> str:
        if self.limit_ms is not None:
            return format_milliseconds(self.limit_ms)
        return f"{self.limit_per_s:,g}" if self.limit_w is None else f"{self.limit_w:g} W"


@dataclass(frozen=True, slots=True)
class Baseline:
    path: str
    median_ms: float
    noise_ms: float
    conditions: dict[str, Any]  # those that must match
    core_medians_ms: dict[int, float] = field(default_factory=dict)
    context: dict[str, str | None] = field(default_factory=dict)  # what may differ
    clocks_hz: dict[str, int] = field(default_factory=dict)
    module_w: float | None = None
    energy_per_sample_mj: float | None = None

    def check_comparable(self, here: Mapping[str, Any]) -> None:
        """`here` has as many of the conditions as are known so far."""
        differences = [
            f"{key} was {then}, and is {here[key]}"
            for key, then in self.conditions.items()
            if here.get(key, then) != then
        ]
        if differences:
            raise UnavailableError(
                f"{self.path} is from other conditions: {'; '.join(differences)}",
                "Measure as the baseline was measured, or save a new one here.",
            )

    def changes(
        self, context: Mapping[str, str | None], clocks_hz: Mapping[str, int], cores: list[int]
    ) -> list[str]:
        """What may explain a verdict, though it is no reason to refuse one."""
        changes = [
            f"{name} was {then or 'unknown'}, and is {context[name] or 'unknown'}"
            for name, then in self.context.items()
            if context[name] != then
        ]
        changes += [
            f"the {name} clock was {then / 1e6:,.0f} MHz, and is {clocks_hz[name] / 1e6:,.0f}"
            for name, then in self.clocks_hz.items()
            if abs(clocks_hz.get(name, then) - then) > _SAME_CLOCK * then
        ]
        if len(cores) == len(self.core_medians_ms) == 1 and cores[0] not in self.core_medians_ms:
            changes.append(f"the core was {min(self.core_medians_ms)}, and is {cores[0]}")
        return changes


def judge(
    options: GateOptions,
    baseline: Baseline | None,
    latency: Latency,
    noise_ms: float,
    core: int | None = None,
) -> tuple[list[Gate], list[str]]:
    """The gates on one core's latency, or on that of all together, and any doubt about them."""
    gates, warnings = [], []
    for statistic, seconds in options.max_latency:
        value, limit = getattr(latency, statistic), seconds * 1000
        gates.append(Gate("max-latency", statistic, value, limit, value <= limit, core=core))
    if baseline:
        then = (
            baseline.median_ms
            if core is None
            else baseline.core_medians_ms.get(core, baseline.median_ms)
        )
        share = DEFAULT_REGRESSION if options.max_regression is None else options.max_regression
        noise = math.hypot(noise_ms, baseline.noise_ms)
        now, limit = latency.median, then + share * then
        gate = Gate("baseline", "median", now, limit, now <= limit, then, noise, core)
        if limit < now <= then + noise:
            # It may as well be a regression, so it does not pass.
            remark = (
                f"noise of {noise / then:.1%} could explain it, so use a longer --duration or a "
                "larger --max-regression"
            )
            gate = replace(gate, remarks=[remark])
        elif gate.passed and noise > share * then:
            warnings.append(f"the noise, {noise / then:.1%}, is larger than --max-regression")
        gates.append(gate)
    return gates, warnings


def judge_throughput(options: GateOptions, per_second: float) -> list[Gate]:
    if (least := options.min_throughput) is None:
        return []
    passed = per_second >= least
    return [
        Gate(
            "min-throughput",
            "throughput",
            None,
            None,
            passed,
            value_per_s=per_second,
            limit_per_s=least,
        )
    ]


def judge_power(options: GateOptions, watts: float | None) -> list[Gate]:
    if (most := options.max_power) is None:
        return []
    assert watts is not None
    return [Gate("max-power", "power", None, None, watts <= most, value_w=watts, limit_w=most)]
