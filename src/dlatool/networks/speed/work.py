"""Counts the work that the DLA does for one node and one sample, in int8 or in fp16."""

import math
from typing import NamedTuple

from dlatool.networks.graph import Graph, Node
from dlatool.networks.operators import WEIGHTED, window_of
from dlatool.units import round_up

# The size of an element.
INT8 = 1
FP16 = 2

# A guess: NVIDIA does not publish the shape of the int8 array.
_ARRAY_CHANNELS = 64
# fp16 runs on another engine, which pads only to the channels of its format.
_FP16_CHANNELS = 16
_IMAGE_CHANNELS = 4
# Each pixel of a feature map is padded to a multiple of this.
_ATOM_BYTES = 32
# A guess: a tensor of up to half of the core's SRAM stays out of DRAM.
_MAX_BYTES_ON_CHIP = 512 * 1024
# Guesses at how often these go over their data. A Softmax finds the largest value, sums and
# divides. An LRN sums squares and scales.
_SWEEPS = {"Softmax": 3, "LRN": 2}


class Work(NamedTuple):
    """What a pass gives each part of the DLA to do."""

    multiply_adds: int
    pointwise_bytes: int
    dram_bytes: int


class _Filter(NamedTuple):
    """The shape of a layer's weights, and the number of places where they are applied."""

    inputs: int
    outputs: int
    groups: int
    height: int
    width: int
    places: int


def work_of(graph: Graph, node: Node, element_size: int) -> Work:
    """Count the work of a node that is a pass of its own."""
    tensors = [*dict.fromkeys(graph.computed(node.inputs)), *node.writes]
    traffic = sum(dram_bytes(graph, name, element_size) for name in tensors)
    if node.op not in WEIGHTED:
        sweeps = _SWEEPS.get(node.op, 1)
        elements = max(_sample_elements(graph, name) for name in tensors)
        return Work(0, sweeps * elements * element_size, sweeps * traffic)

    elements = _sample_elements(graph, node.output)
    traffic += graph.elements(node.inputs[1]) * element_size
    if node.op == "ConvTranspose" and max(window_of(graph, node).strides) > 1:
        # It is a convolution for each phase of the stride, whose results are then interleaved.
        elements *= 2
        traffic += 2 * dram_bytes(graph, node.output, element_size)
    multiply_adds = _padded_multiply_adds(_filter_of(graph, node), element_size)
    return Work(multiply_adds, elements * element_size, traffic)


def conversion_work(graph: Graph, tensor: str) -> Work:
    """Count the work of changing a tensor from int8 to fp16, or back."""
    traffic = dram_bytes(graph, tensor, INT8) + dram_bytes(graph, tensor, FP16)
    return Work(0, _sample_elements(graph, tensor) * FP16, traffic)


def dram_bytes(graph: Graph, tensor: str, element_size: int) -> int:
    """Count the bytes that cross to or from DRAM when a tensor is read or written once."""
    channels = _channels(graph, tensor)
    if channels <= _IMAGE_CHANNELS:
        pixel_bytes = _IMAGE_CHANNELS * element_size
    else:
        pixel_bytes = round_up(channels * element_size, _ATOM_BYTES)
    size = pixel_bytes * _pixels(graph, tensor)
    if size <= _MAX_BYTES_ON_CHIP:
        return 0
    return size


def _filter_of(graph: Graph, node: Node) -> _Filter:
    source = node.inputs[0]
    if node.op in ("Gemm", "MatMul"):
        # A matrix product is a 1x1 convolution along the last axis.
        outputs = graph.known_shape(node.output)[-1]
        inputs = graph.known_shape(source)[-1]
        places = _sample_elements(graph, node.output) // outputs
        return _Filter(inputs, outputs, groups=1, height=1, width=1, places=places)

    window = window_of(graph, node)
    height, width = window.kernel
    places = _pixels(graph, node.output)
    if node.op == "ConvTranspose":
        # Every phase of the stride has a kernel of the same size.
        height = round_up(height, window.strides[0])
        width = round_up(width, window.strides[1])
        places = _pixels(graph, source)
    return _Filter(
        inputs=_channels(graph, source),
        outputs=_channels(graph, node.output),
        groups=node.attributes.get("group", 1),
        height=height,
        width=width,
        places=places,
    )


def _padded_multiply_adds(weights: _Filter, element_size: int) -> int:
    """Count multiply-adds with the channels padded to fill the engine."""
    group_inputs = weights.inputs // weights.groups
    if element_size == FP16:
        row = weights.width * round_up(group_inputs, _FP16_CHANNELS)
        return weights.places * weights.height * row * round_up(weights.outputs, _FP16_CHANNELS)

    if weights.inputs <= _IMAGE_CHANNELS:
        # On an image, the kernel's width is folded into the channels.
        row = round_up(weights.width * _IMAGE_CHANNELS, _ARRAY_CHANNELS)
    else:
        # Groups share the array as a block diagonal, so it reads the inputs of all that it holds.
        group_outputs = weights.outputs // weights.groups
        groups_at_once = min(weights.groups, math.ceil(_ARRAY_CHANNELS / group_outputs))
        row = weights.width * round_up(groups_at_once * group_inputs, _ARRAY_CHANNELS)
    return weights.places * weights.height * row * round_up(weights.outputs, _ARRAY_CHANNELS)


def _channels(graph: Graph, tensor: str) -> int:
    return math.prod(graph.known_shape(tensor)[1:2])


def _pixels(graph: Graph, tensor: str) -> int:
    return math.prod(graph.known_shape(tensor)[2:])


def _sample_elements(graph: Graph, tensor: str) -> int:
    return _channels(graph, tensor) * _pixels(graph, tensor)
