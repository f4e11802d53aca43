"""Holding times to --max-latency and --baseline."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dlatool.errors import UnavailableError, UsageError
from dlatool.reports import optional
from dlatool.units import format_milliseconds

DEFAULT_REGRESSION = 0.05


@dataclass(frozen=True, slots=True)
class GateOptions:
    max_latency: tuple[tuple[str, float], ...] = ()  # a statistic, and seconds
    baseline: str | None = None
    max_regression: float | None = None

    def check(self) -> None:
        if self.max_regression is not None and self.baseline is None:
            raise UsageError("--max-regression has nothing to compare with", "Add --baseline FILE.")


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
class Gate:
    kind: str  # "max-latency" or "baseline"
    statistic: str
    value_ms: float
    limit_ms: float
    passed: bool
    baseline_ms: float | None = optional()
    noise_ms: float | None = optional()

    def __str__(self) -> str:
        words = f"{self.statistic} is {format_milliseconds(self.value_ms)}"
        if self.baseline_ms:
            words += f", {self.value_ms / self.baseline_ms - 1:+.1%} on the baseline"
        return f"{words}; the limit is {format_milliseconds(self.limit_ms)}"


@dataclass(frozen=True, slots=True)
class Baseline:
    path: str
    median_ms: float
    noise_ms: float
    conditions: dict[str, Any]  # those that must match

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


def judge(
    options: GateOptions, baseline: Baseline | None, latency: Latency, noise_ms: float
) -> tuple[list[Gate], list[str]]:
    """The gates, and any doubt about them."""
    gates, doubts = [], []
    for statistic, seconds in options.max_latency:
        value = getattr(latency, statistic)
        gates.append(Gate("max-latency", statistic, value, seconds * 1000, value <= seconds * 1000))
    if baseline:
        share = DEFAULT_REGRESSION if options.max_regression is None else options.max_regression
        threshold, noise = share * baseline.median_ms, math.hypot(noise_ms, baseline.noise_ms)
        limit = baseline.median_ms + max(threshold, noise)
        gates.append(
            Gate(
                "baseline",
                "median",
                latency.median,
                limit,
                latency.median <= limit,
                baseline.median_ms,
                noise,
            )
        )
        if noise > threshold:
            doubts.append(f"noise hides any regression below {noise / baseline.median_ms:.1%}")
    return gates, doubts
