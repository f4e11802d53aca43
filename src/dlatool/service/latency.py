"""The latency figures that reports give, of a whole model or of one stage."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Latency:
    """Summarises a set of times, in milliseconds."""

    min: float
    median: float
    mean: float
    p90: float
    p95: float
    p99: float
    max: float
