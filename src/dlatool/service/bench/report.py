"""The report of `dlatool bench`. Saved as JSON, it is also a baseline."""

from dataclasses import dataclass

from dlatool.checks.gates import Gate, Latency
from dlatool.reports import optional
from dlatool.runtime.stages.stage import LaunchFacts, LayerTime
from dlatool.service.stages import StageFacts


@dataclass(frozen=True, slots=True)
class Bin:
    from_ms: float
    to_ms: float
    share: float


@dataclass(frozen=True, slots=True)
class CoreResult:
    core: int
    iterations: int
    latency_ms: Latency
    throughput_per_s: float


@dataclass(frozen=True, slots=True)
class Readings:
    clocks_hz: dict[str, int]
    temperatures_c: dict[str, float]


@dataclass(frozen=True, slots=True)
class Conditions:
    board: str | None
    module: str | None
    jetpack: str | None
    power_mode: str | None
    device: str
    core_count: int
    in_flight: int
    rate_hz: float | None
    include_transfers: bool
    noop: bool
    external_engine_mode: str | None  # which changes how CUDA orders the DLA's work
    samples_per_iteration: int
    before: Readings
    after: Readings | None


@dataclass(frozen=True, slots=True)
class BenchReport:
    model: str
    sha256: str
    backend: str
    emulated: bool
    mode: str | None  # of the DLA
    interval: str  # what was timed, in words
    iterations: int
    duration_s: float
    load_ms: float
    first_ms: float
    latency_ms: Latency
    noise_ms: float
    throughput_per_s: float
    histogram: list[Bin]
    cores: list[CoreResult]
    conditions: Conditions
    warnings: list[str]
    simulated: str | None = optional()
    kernel: LaunchFacts | None = optional()
    stages: list[StageFacts] | None = optional()
    bandwidth_bytes_per_s: float | None = optional()
    layers: list[LayerTime] | None = optional()
    dla_clock_mhz: int | None = optional()
    passed: bool | None = optional()
    gates: list[Gate] | None = optional()
