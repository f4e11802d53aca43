"""NVIDIA's real ONNX parser and builder, from TensorRT-RTX. Neither needs a GPU.

Its libraries are loaded in a process of their own, apart from the doubles of CUDA.
"""

import importlib.util
import multiprocessing
import os
import platform
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import pytest

from tests.support.tuning import keep_freed_memory

_IS_EXPECTED = os.environ.get("CI") == "true" and platform.machine() == "x86_64"
needs_tensorrt = pytest.mark.skipif(
    not importlib.util.find_spec("tensorrt_rtx_bindings") and not _IS_EXPECTED,
    reason="TensorRT-RTX is not installed",
)


class Layer(NamedTuple):
    name: str
    kind: str  # such as CONVOLUTION
    inputs: list[str]
    outputs: dict[str, tuple[int, ...]]  # with their shapes


class Parser:
    def __init__(self):
        # Each build allocates and frees over 100 MB, however small the model.
        spawn = multiprocessing.get_context("spawn")
        self._process = ProcessPoolExecutor(1, spawn, initializer=keep_freed_memory)

    def layers_of(self, model):
        """`model` is the bytes of an ONNX file."""
        return self._process.submit(_layers_of, model).result()

    def builds(self, model):
        """Whether the builder makes an engine of it, with fp16 inputs and outputs."""
        return self._process.submit(_builds, model).result()

    def close(self):
        self._process.shutdown()


def _parsed(model):
    importlib.import_module("tensorrt_rtx_libs")
    tensorrt = importlib.import_module("tensorrt_rtx_bindings")
    logger = tensorrt.Logger(tensorrt.Logger.ERROR)
    builder = tensorrt.Builder(logger)
    network = builder.create_network(0)
    parser = tensorrt.OnnxParser(network, logger)
    if not parser.parse(model):
        raise ValueError([str(parser.get_error(at)) for at in range(parser.num_errors)])
    # The network's weights live in the parser.
    return tensorrt, builder, network, parser


def _builds(model):
    tensorrt, builder, network, _parser = _parsed(model)
    inputs = map(network.get_input, range(network.num_inputs))
    outputs = map(network.get_output, range(network.num_outputs))
    # A GPU has no chw16 to ask for, and a DLA has it only in fp16.
    if {tensor.dtype for tensor in (*inputs, *outputs)} != {tensorrt.DataType.HALF}:
        return False
    config = builder.create_builder_config()
    config.num_compute_capabilities = 1
    config.set_compute_capability(tensorrt.ComputeCapability.SM86, 0)
    config.builder_optimization_level = 0
    return builder.build_serialized_network(network, config) is not None


def _layers_of(model):
    _, _, network, _parser = _parsed(model)
    return [_described(network.get_layer(at)) for at in range(network.num_layers)]


def _described(layer):
    inputs = filter(None, map(layer.get_input, range(layer.num_inputs)))
    outputs = map(layer.get_output, range(layer.num_outputs))
    shapes = {each.name: tuple(each.shape) for each in outputs}
    return Layer(layer.name, layer.type.name, [each.name for each in inputs], shapes)
