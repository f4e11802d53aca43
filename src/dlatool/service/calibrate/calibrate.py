"""Choosing an ONNX model's int8 scales from samples, and writing them as TensorRT's cache."""

import contextlib
import hashlib
import itertools
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass

from dlatool import backends, messages
from dlatool.errors import UsageError
from dlatool.files.io_paths import IoPaths, check_replaceable
from dlatool.files.reading import read_bytes
from dlatool.files.writing import write_bytes
from dlatool.formats import detect
from dlatool.formats.calibration import cache_text, can_hold, is_calibration
from dlatool.formats.onnx_limits import MAX_FILE_BYTES
from dlatool.networks.graph import Graph
from dlatool.networks.node_executor import NodeExecutor, as_inputs_of
from dlatool.networks.onnx_stage import OnnxSpec
from dlatool.networks.quantisation.calibration import (
    InferenceInputs,
    calibrate_scales,
)
from dlatool.networks.reading import Network, read_network
from dlatool.networks.target import choose_target
from dlatool.reports import Progress, ShortRepr, no_progress
from dlatool.runtime.stages.base import ExecutionTarget
from dlatool.service.calibrate.request import CalibrateRequest, Method
from dlatool.service.calibrate.samples import ModelSamples
from dlatool.service.planning.inputs import open_inputs
from dlatool.service.planning.model_options import ModelOptions
from dlatool.service.planning.plan import paths_of
from dlatool.service.suggestions import simulation_command
from dlatool.tensors.ports import Ports
from dlatool.tensors.scales import is_usable

_ENOUGH_SAMPLES = 500
_FEW_SAMPLES = 100


@dataclass(frozen=True, slots=True)
class CalibrateReport(ShortRepr):
    model: str
    sha256: str
    output: str
    method: str
    percentile: float | None
    samples: int
    header: str
    scales: dict[str, float]
    check_command: str


def calibrate(request: CalibrateRequest, progress: Progress = no_progress) -> CalibrateReport:
    model_options = request.model_options
    model = model_options.model
    method = request.method
    output = request.output
    target = choose_target(None, request.jetpack)
    if target.is_strongly_typed:
        messages.warn(
            "JetPack 7's trtexec takes no cache; `dlatool build --calib` makes Q/DQ of it"
        )
    network = read_onnx(model_options)
    if network.graph.is_quantised:
        raise UsageError(
            f"{model} has Q/DQ nodes, and so its own scales", "Give it to `dlatool build`."
        )
    spec = OnnxSpec(network, ExecutionTarget(backends.ONNX))
    with contextlib.ExitStack() as files:
        samples = open_samples(model_options, spec, IoPaths(writes=[output]), files)
        if samples is None:
            raise UsageError("there are no samples to calibrate on", "Give -i DATA.")
        check_replaceable(output, "a calibration cache", is_calibration)
        note_if_few(samples)
        scales = scales_for(network.graph, spec, samples, method, progress)
    text = cache_text(writable(scales), target.tensorrt)
    write_bytes(output, text.encode())
    return CalibrateReport(
        model=model,
        sha256=hashlib.sha256(network.data).hexdigest(),
        output=output,
        method=method.method,
        percentile=method.percentile if method.method == "percentile" else None,
        samples=samples.loader.samples,
        header=text.partition("\n")[0],
        scales=scales,
        check_command=simulation_command(model, request.given),
    )


def note_if_few(samples: ModelSamples) -> None:
    if samples.loader.samples < _FEW_SAMPLES:
        messages.note(
            f"calibrating on {messages.counted(samples.loader.samples, 'sample')}; "
            f"about {_ENOUGH_SAMPLES} that are like the real data are usual"
        )


def read_onnx(model_options: ModelOptions) -> Network:
    data = read_bytes(model_options.model, MAX_FILE_BYTES)
    if (kind := detect.identify(data, model_options.model)) != detect.ONNX:
        raise detect.wrong_kind(model_options.model, kind, "an ONNX model")
    return read_network(model_options.model, data, model_options.inputs.shape)


def open_samples(
    model_options: ModelOptions, spec: OnnxSpec, outputs: IoPaths, files: contextlib.ExitStack
) -> ModelSamples | None:
    """None if there is no --input. `outputs` are checked against all that is read."""
    outputs = outputs.joined(IoPaths([*paths_of(model_options.reads), *spec.reads]))
    outputs.check()
    if not model_options.inputs.input:
        return None
    inputs = open_inputs(model_options, spec, Ports(spec.inputs, ()), files)
    sample_files = [path for dataset in inputs.loader.datasets for path in dataset.files]
    outputs.joined(IoPaths(sample_files)).check_apart()
    return ModelSamples(spec.network.graph, inputs)


def scales_for(
    graph: Graph,
    spec: OnnxSpec,
    samples: ModelSamples,
    method: Method,
    progress: Progress,
    held_out: Container[int] | None = None,
) -> dict[str, float]:
    """`graph` takes the inputs of the spec's own, or their elements in other shapes.

    A caller that will judge the result names the runs that are `held_out` for that.
    """
    done = itertools.count(1)

    def inferences() -> Iterator[InferenceInputs]:
        for at, run in enumerate(samples.inferences()):
            if held_out is None or at not in held_out:
                yield run._replace(inputs=as_inputs_of(graph, run.inputs))
            progress(next(done), method.passes * samples.loader.inferences)

    executor = NodeExecutor(spec.path, graph)
    return calibrate_scales(
        executor, inferences, method.method, method.percentile, held_out is not None
    )


def writable(scales: Mapping[str, float]) -> dict[str, float]:
    if odd := [name for name in scales if not can_hold(name)]:
        messages.warn(
            f"a cache cannot hold, and so lacks, these names: {messages.quoted(map(repr, odd))}"
        )
    if extreme := [name for name, scale in scales.items() if not is_usable(scale)]:
        messages.warn(f"no scale suits the extreme values of {messages.quoted(extreme)}")
    return {name: scale for name, scale in scales.items() if can_hold(name) and is_usable(scale)}
