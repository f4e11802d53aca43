"""Quantises with ONNX Runtime and NNCF, held to the DLA's scales, for the int8 accuracy benchmark.

The DLA has symmetric, signed int8: one scale for each activation, and one for each output channel's
weights. Within that, each peer gets the settings that suit it best.
"""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import onnxruntime
from int8_boxes import Outputs
from onnx import numpy_helper, version_converter
from onnxruntime import quantization
from onnxruntime.quantization.quant_utils import add_pre_process_metadata

Quantiser = Callable[[Path, np.ndarray, Path], None]

WEIGHTED_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
PER_CHANNEL_OPSET = 13


def prepare(source: Path, shape: tuple[int, ...], destination: Path) -> None:
    """Writes the model as both peers ask for it: fixed shapes, and BatchNormalization folded."""
    model = onnx.load(source)
    _fix_shapes(model.graph, shape)
    opset = model.opset_import[0].version
    if opset < PER_CHANNEL_OPSET:
        model = version_converter.convert_version(model, PER_CHANNEL_OPSET)
    options = _session_options()
    options.optimized_model_filepath = str(destination)
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    model = onnx.shape_inference.infer_shapes(onnx.load(destination))
    # ONNX Runtime lists every domain that it knows, and NNCF reads only the first.
    del model.opset_import[:]
    model.opset_import.add(domain="", version=max(opset, PER_CHANNEL_OPSET))
    # Both peers take the nodes to leave alone by name.
    for at, node in enumerate(model.graph.node):
        node.name = f"{node.op_type}_{at}"
    add_pre_process_metadata(model)
    onnx.save(model, destination)


def _fix_shapes(graph: onnx.GraphProto, shape: tuple[int, ...]) -> None:
    # Old exporters list the weights as inputs, which prevents folding.
    constants = {tensor.name for tensor in graph.initializer}
    (image,) = (value.name for value in graph.input if value.name not in constants)
    del graph.input[:]
    graph.input.append(onnx.helper.make_tensor_value_info(image, onnx.TensorProto.FLOAT, shape))
    del graph.value_info[:]
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")


def _last_nodes(graph: onnx.GraphProto) -> list[str]:
    """Names the nodes after the last weights. They stay in float, as a build's tail does."""
    feeds_weights: set[str] = set()
    names = []
    for node in reversed(graph.node):
        if node.op_type in WEIGHTED_OPS or feeds_weights.intersection(node.output):
            feeds_weights.update(node.input)
        else:
            names.append(node.name)
    return names


class SampleReader(quantization.CalibrationDataReader):
    """Gives ONNX Runtime's calibrator the samples, a range at a time."""

    def __init__(self, feeds: list[dict[str, np.ndarray]]) -> None:
        self._feeds = feeds
        self._waiting = iter(feeds)

    def __len__(self) -> int:
        return len(self._feeds)

    def set_range(self, start_index: int, end_index: int) -> None:
        self._waiting = iter(self._feeds[start_index:end_index])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._waiting, None)


def _feeds(graph: onnx.GraphProto, samples: np.ndarray) -> list[dict[str, np.ndarray]]:
    return [{graph.input[0].name: np.array(sample)} for sample in samples]


def with_onnx_runtime(
    source: Path, samples: np.ndarray, destination: Path, method: str, **method_options: float
) -> None:
    graph = onnx.load(source).graph
    with contextlib.redirect_stdout(None):
        quantization.quantize_static(
            source,
            destination,
            SampleReader(_feeds(graph, samples)),
            quant_format=quantization.QuantFormat.QDQ,
            per_channel=True,
            activation_type=quantization.QuantType.QInt8,
            weight_type=quantization.QuantType.QInt8,
            nodes_to_exclude=_last_nodes(graph),
            calibrate_method=quantization.CalibrationMethod[method],
            extra_options={
                "ActivationSymmetric": True,
                "WeightSymmetric": True,
                # The DLA applies a Relu before it rounds, and can give its outputs in fp16.
                "OpTypesToExcludeOutputQuantization": list(WEIGHTED_OPS),
                # The DLA's biases are not rounded to the product of two scales.
                "QuantizeBias": False,
                # Otherwise the histograms' calibrators hold every tensor of every sample.
                "CalibStridedMinMax": 1,
                **method_options,
            },
        )


def with_nncf(source: Path, samples: np.ndarray, destination: Path, ranges: str) -> None:
    import nncf
    from nncf.quantization.advanced_parameters import QuantizationParameters
    from nncf.quantization.range_estimator import RangeEstimatorParametersSet

    model = onnx.load(source)
    signed = partial(QuantizationParameters, mode="symmetric", signedness_to_force=True)
    parameters = nncf.AdvancedQuantizationParameters(
        activations_quantization_params=signed(per_channel=False),
        weights_quantization_params=signed(per_channel=True),
        activations_range_estimator_params=getattr(RangeEstimatorParametersSet, ranges),
        # The fix gives weights 7 bits, for the sake of old x86 processors.
        overflow_fix=nncf.OverflowFix.DISABLE,
    )
    with contextlib.redirect_stdout(None), _signed_activations():
        quantised = nncf.quantize(
            model,
            nncf.Dataset(_feeds(model.graph, samples)),
            subset_size=len(samples),
            ignored_scope=nncf.IgnoredScope(names=_last_nodes(model.graph), validate=False),
            advanced_parameters=parameters,
        )
    onnx.save(quantised, destination)


def _signed_activations() -> contextlib.AbstractContextManager[object]:
    """Gives NNCF its CPU's profile with signed activations, which no profile of 3.4 allows."""
    from nncf.common.hardware import config

    signed = partial(replace, signedness_to_force=True)
    profile = tuple(
        replace(operator, activations=tuple(map(signed, operator.activations)))
        for operator in config.CPU_SETUP
    )
    return mock.patch.object(config, "CPU_SETUP", profile)


def load_nncf() -> None:
    """Imports NNCF ahead of the timing, without its telemetry or its log."""
    os.environ["NNCF_CI"] = "1"
    try:
        import nncf
    except ImportError:
        sys.exit("NNCF is missing. Run `pip install nncf~=3.4.0`, or leave it out of --tools.")
    nncf.disable_logging()


# Each peer's ways to choose ranges.
PEERS: dict[str, dict[str, Quantiser]] = {
    "onnxruntime": {
        "minmax": partial(with_onnx_runtime, method="MinMax"),
        "entropy": partial(with_onnx_runtime, method="Entropy"),
        "99.999%": partial(with_onnx_runtime, method="Percentile", CalibPercentile=99.999),
        "99.99%": partial(with_onnx_runtime, method="Percentile", CalibPercentile=99.99),
    },
    "nncf": {
        "mean minmax": partial(with_nncf, ranges="MEAN_MINMAX"),  # its default
        "histogram": partial(with_nncf, ranges="HISTOGRAM"),
    },
}


def scale_problems(path: Path) -> list[str]:
    """Lists where a model's Q/DQ nodes differ from the DLA's scales."""
    graph = onnx.load(path).graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    reader_of = {node.input[1]: node for node in graph.node if node.op_type in WEIGHTED_OPS}
    problems = []
    for node in _dequantisers(graph):
        name = node.output[0]
        values, scale, zero_point = map(constants.get, node.input)
        if zero_point.dtype != np.int8 or zero_point.any():
            problems.append(f"{name} is not symmetric, signed int8")
        if name in reader_of:
            output_axis = _output_axis(reader_of[name])
            is_on_axis = _attribute(node, "axis", 1) % values.ndim == output_axis
            if scale.size != values.shape[output_axis] or (scale.size > 1 and not is_on_axis):
                problems.append(f"{name} lacks a scale for each output channel")
        elif values is None and scale.size > 1:
            problems.append(f"{name} has more than one scale")
    return problems


def count_float_layers(path: Path) -> int:
    """Counts the layers whose weights were left alone, as NNCF leaves squeeze-and-excite's."""
    graph = onnx.load(path).graph
    quantised = {node.output[0] for node in _dequantisers(graph)}
    weights = [node.input[1] for node in graph.node if node.op_type in WEIGHTED_OPS]
    return sum(name not in quantised for name in weights)


def _dequantisers(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    return [node for node in graph.node if node.op_type == "DequantizeLinear"]


def _output_axis(node: onnx.NodeProto) -> int:
    """Gives the axis of a node's weights that counts its output channels."""
    return 0 if node.op_type == "Conv" or _attribute(node, "transB", 0) else 1


def _attribute(node: onnx.NodeProto, name: str, default: int) -> int:
    return next((each.i for each in node.attribute if each.name == name), default)


def run_qdq(path: Path, samples: np.ndarray) -> Iterator[Outputs]:
    """Runs a Q/DQ model as it is written."""
    options = _session_options()
    # Fused int8 kernels can saturate on x86, which is no fault of the quantiser.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    session = onnxruntime.InferenceSession(path, options)
    (image,) = session.get_inputs()
    names = [output.name for output in session.get_outputs()]
    for sample in samples:
        yield dict(zip(names, session.run(names, {image.name: sample}), strict=True))


def _session_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    # Higher levels bring in operators that are not ONNX's.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    options.log_severity_level = 3
    return options
