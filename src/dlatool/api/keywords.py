"""The commands' options as keywords, for type checkers. A test holds them to the table."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, SupportsFloat, TypedDict

if sys.version_info >= (3, 11):
    from typing import Unpack as Unpack
else:
    from typing_extensions import Unpack as Unpack

Path = str | os.PathLike[str]
NamedPaths = Path | Sequence[Path] | Mapping[str, Path]
Texts = str | Sequence[str]
Numbers = SupportsFloat | Iterable[SupportsFloat]
Scales = SupportsFloat | Mapping[str, SupportsFloat] | Texts
Seconds = float | str  # text is read as on the command line, as in "5ms"
Share = float | str
Shapes = Mapping[str, Sequence[int] | str] | Sequence[int] | Texts


class _Preprocessing(TypedDict, total=False):
    shape: Shapes | None
    layout: Literal["nchw", "nhwc"] | None
    mean: Numbers | None
    std: Numbers | None
    bgr: bool
    resize: bool
    crop: Share | None
    letterbox: int | None
    interpolation: Literal["bilinear", "bicubic", "nearest", "opencv"] | None
    preset: Literal["imagenet", "yolo"] | None
    raw: str | None
    order: Literal["name", "natural"] | None


class _Conversion(_Preprocessing, total=False):
    calib: Path | None
    scale: Scales | None
    allow_clipping: bool


class _Backend(TypedDict, total=False):
    backend: Literal["auto", "dla", "cpu", "gpu"] | None
    mode: Literal["hybrid", "standalone"] | None
    device: int | None
    timeout: Seconds | None
    nvdla_config: str | None
    allocator: Literal["plain", "pool"] | None


class _Kernel(TypedDict, total=False):
    kernel: str | None
    arg: Texts | None
    grid: int | Sequence[int] | None
    block: int | Sequence[int] | None
    shared_bytes: int | None
    include: Path | Sequence[Path] | None
    define: Texts | Mapping[str, object] | None


class Tolerances(TypedDict, total=False):
    atol: float | Mapping[str, float] | Sequence[float | Mapping[str, float]] | None
    rtol: float | Mapping[str, float] | Sequence[float | Mapping[str, float]] | None
    max_steps: float | None
    max_outside: Share | None
    min_sample_cosine: float | None
    exact: bool
    min_cosine: float | None


class Load(_Conversion, _Backend, total=False):
    core: int | Literal["all"] | None


class Run(Load, _Kernel, Tolerances, total=False):
    input: NamedPaths | None
    limit: int | None
    output: Path | None
    top: int | None
    dump_layers: Path | None
    expect: NamedPaths | None
    labels: Path | Mapping[str, Path] | None
    allow_missing: bool
    classes: Path | None
    min_accuracy: Share | None
    min_miou: Share | None
    min_agreement: Share | None
    max_accuracy_drop: Share | None
    layers: bool
    predictions: Path | None
    save_inputs: Path | None


class Bench(_Conversion, _Backend, _Kernel, total=False):
    input: NamedPaths | None
    limit: int | None
    warmup: Seconds | None
    duration: Seconds | None
    iterations: int | None
    core: int | Literal["all"] | None
    in_flight: int | None
    rate: float | None
    include_transfers: bool
    samples: int | None
    noop: bool
    layers: bool
    dla_clock: int | None
    max_latency: Mapping[str, Seconds] | Texts | None
    power: bool
    max_power: float | str | None
    min_throughput: float | None
    baseline: Path | None
    max_regression: Share | None
    save_baseline: Path | None
    export_samples: Path | None
    sysroot: Path | None


class Calibrate(_Preprocessing, total=False):
    input: NamedPaths | None
    limit: int | None
    method: Literal["entropy", "minmax", "percentile"] | None
    percentile: float | None
    jetpack: Literal[5, 6, 7] | None


class Build(Calibrate, total=False):
    int8: bool
    calib: Path | None
    min_cosine: float | None
    fp16_nodes: Texts | None
    cut: Texts | None
    target: Literal["orin", "xavier"] | None
    no_compile: bool
    trtexec: Path | None
    trtexec_options: Texts | None


class Link(TypedDict, total=False):
    output: Path | None
    arch: str | int | Sequence[str | int] | None
    gencode: Texts | None
    emit: Literal["cubin", "ptx", "fatbin", "object", "header"] | None
    libraries: Texts | None
    library_folders: Path | Sequence[Path] | None
    include: Path | Sequence[Path] | None
    define: Texts | Mapping[str, object] | None
    pre_include: Path | Sequence[Path] | None
    std: str | None
    instantiate: Texts | None
    compiler: Literal["auto", "nvrtc", "nvcc"] | None
    lto: bool | None
    optimisation: Literal[0, 1, 2, 3] | None
    fast_compile: Literal["min", "mid", "max"] | None
    debug: bool
    lineinfo: bool
    maxrregcount: int | None
    use_fast_math: bool
    ftz: bool | None
    prec_div: bool | None
    prec_sqrt: bool | None
    fmad: bool | None
    kernels_used: Texts | None
    variables_used: Texts | None
    optimize_unused_variables: bool
    jump_table_density: int | None
    split_compile: int | None
    ptxas_options: Texts | None
    nvvm_options: Texts | None
    nvrtc_options: Texts | None
    jobs: int | None
    no_cache: bool
    depfile: Path | None
    werror: bool
    jetpack: Literal[5, 6, 7] | None
    cuda: Literal[12, 13] | None
    nvjitlink: Path | None
    undefine: Texts | None
    system_include: Path | Sequence[Path] | None
    host_options: Texts | None
    host_compiler: Path | None
    rdc: bool | None
    expt_relaxed_constexpr: bool
    extended_lambda: bool


class Info(TypedDict, total=False):
    all: bool
    diagnose: bool
    require: Texts | Mapping[str, object] | None
    sysroot: Path | None
    timeout: Seconds | None


class Inspect(TypedDict, total=False):
    calib: Path | None
    layers: bool
    nvdla_config: str | None
    max_registers: int | None
    max_shared_bytes: int | None
    max_stack_bytes: int | None
    shape: Shapes | None
    target: Literal["orin", "xavier"] | None
    jetpack: Literal[5, 6, 7] | None
    require_fit: bool
