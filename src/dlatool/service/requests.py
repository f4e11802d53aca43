"""What the commands are asked to do. Each field has the name of its flag."""

from dataclasses import dataclass

ALL_CORES = "all"


@dataclass(frozen=True, slots=True)
class BackendOptions:
    backend: str = "auto"
    core: int | str = 0  # or ALL_CORES, for a benchmark
    device: int = 0
    timeout: float | None = None
    nvdla_config: str | None = None
    allocator: str | None = None


@dataclass(frozen=True, slots=True)
class InputOptions:
    input: tuple[str, ...] = ()
    calib: str | None = None
    scale: tuple[str, ...] = ()
    layout: str | None = None
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    bgr: bool = False
    resize: bool = False


@dataclass(frozen=True, slots=True)
class KernelOptions:
    kernel: str | None = None
    arg: tuple[str, ...] = ()
    grid: tuple[int, ...] = ()
    block: tuple[int, ...] = ()
    shared_bytes: int = 0
    include: tuple[str, ...] = ()
    define: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class CheckOptions:
    expect: tuple[str, ...] = ()
    atol: float | None = None
    rtol: float | None = None
    exact: bool = False
    min_cosine: float | None = None
    labels: str | None = None
    min_accuracy: float | None = None


@dataclass(frozen=True, slots=True)
class RunRequest:
    model: str
    where: BackendOptions = BackendOptions()
    inputs: InputOptions = InputOptions()
    launch: KernelOptions = KernelOptions()
    checks: CheckOptions = CheckOptions()
    output: str | None = None
    top: int | None = None
    dump_layers: str | None = None


@dataclass(frozen=True, slots=True)
class TimingOptions:
    warmup: float = 0.2
    duration: float | None = None
    iterations: int | None = None
    in_flight: int = 1
    rate: float | None = None
    include_transfers: bool = False
    samples: int | None = None


@dataclass(frozen=True, slots=True)
class GateOptions:
    max_latency: tuple[tuple[str, float], ...] = ()  # a statistic, and seconds
    baseline: str | None = None
    max_regression: float | None = None


@dataclass(frozen=True, slots=True)
class BenchRequest:
    model: str
    where: BackendOptions = BackendOptions()
    inputs: InputOptions = InputOptions()
    launch: KernelOptions = KernelOptions()
    timing: TimingOptions = TimingOptions()
    gates: GateOptions = GateOptions()
    layers: bool = False
    dla_clock: int | None = None
    sysroot: str | None = None
    save_baseline: str | None = None
    export_samples: str | None = None


def flags_given(options: object) -> list[str]:
    """The flags of a group of options that are not at their defaults."""
    defaults = type(options)()
    names = (
        name
        for name in type(options).__annotations__
        if getattr(options, name) != getattr(defaults, name)
    )
    return [f"--{name.replace('_', '-')}" for name in names]
