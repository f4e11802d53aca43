"""Checks a benchmark against --max-latency, --min-throughput, --max-power and --baseline."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from dlatool.checks.options import GateOptions
from dlatool.errors import UnavailableError
from dlatool.reports import Checked, optional
from dlatool.service.latency import Latency
from dlatool.units import format_milliseconds

DEFAULT_REGRESSION = 0.05
_SAME_CLOCK = 0.01


@dataclass(frozen=True, slots=True)
class Gate(Checked):
    """Holds one limit on a benchmark, the figure that was measured, and whether it passed."""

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
        if self.limit_w is not None:
            return f"{self.limit_w:g} W"
        return f"{self.limit_per_s:,g}"


@dataclass(frozen=True, slots=True)
class Baseline:
    """Holds the figures and conditions of an earlier benchmark, to compare a new one with."""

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
        """Refuse a run under other conditions. `here` has those that are known so far."""
        differences = [
            f"{key} was {then}, and is {here[key]}"
            for key, then in self.conditions.items()
            if here.get(key, then) != then
        ]
        if differences:
            raise UnavailableError(
                f"{self.path} was measured under other conditions: {'; '.join(differences)}",
                "Measure under the baseline's conditions, or save a new baseline here.",
            )

    def changes(
        self, context: Mapping[str, str | None], clocks_hz: Mapping[str, int], cores: list[int]
    ) -> list[str]:
        """List the differences that may explain a verdict, but do not prevent one."""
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


def latency_gates(
    options: GateOptions,
    baseline: Baseline | None,
    latency: Latency,
    noise_ms: float,
    core: int | None = None,
) -> tuple[list[Gate], list[str]]:
    """Check the latency of one core, or of all together. Returns the gates and any warnings."""
    gates = []
    for statistic, seconds in options.max_latency:
        value = getattr(latency, statistic)
        limit = seconds * 1000
        gates.append(Gate("max-latency", statistic, value, limit, value <= limit, core=core))
    if baseline is None:
        return gates, []
    gate, warnings = _baseline_gate(options, baseline, latency.median, noise_ms, core)
    return [*gates, gate], warnings


def _baseline_gate(
    options: GateOptions, baseline: Baseline, median_ms: float, noise_ms: float, core: int | None
) -> tuple[Gate, list[str]]:
    baseline_ms = baseline.median_ms
    if core is not None:
        baseline_ms = baseline.core_medians_ms.get(core, baseline_ms)
    share = DEFAULT_REGRESSION if options.max_regression is None else options.max_regression
    allowed_ms = share * baseline_ms
    limit = baseline_ms + allowed_ms
    noise = math.hypot(noise_ms, baseline.noise_ms)
    gate = Gate(
        "baseline", "median", median_ms, limit, median_ms <= limit, baseline_ms, noise, core
    )
    warnings = []
    if limit < median_ms <= baseline_ms + noise:
        # It could just as well be a regression, so it does not pass.
        remark = (
            f"noise of {noise / baseline_ms:.1%} could explain the difference, so use a longer "
            "--duration or a larger --max-regression"
        )
        gate = replace(gate, remarks=[remark])
    elif gate.passed and noise > allowed_ms:
        warnings.append(f"the noise, {noise / baseline_ms:.1%}, is larger than --max-regression")
    return gate, warnings


def throughput_gates(options: GateOptions, per_second: float) -> list[Gate]:
    """Check --min-throughput, if it was given."""
    limit = options.min_throughput
    if limit is None:
        return []
    gate = Gate(
        kind="min-throughput",
        statistic="throughput",
        value_ms=None,
        limit_ms=None,
        passed=per_second >= limit,
        value_per_s=per_second,
        limit_per_s=limit,
    )
    return [gate]


def power_gates(options: GateOptions, watts: float | None) -> list[Gate]:
    """Check --max-power, if it was given."""
    limit = options.max_power
    if limit is None:
        return []
    assert watts is not None
    return [Gate("max-power", "power", None, None, watts <= limit, value_w=watts, limit_w=limit)]
