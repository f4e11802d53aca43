"""Finding the preprocessing at the front of a model: casts, layout, channel order, normalisation.

The front is run on the input's element numbers, with a factor and a shift for each element.
Whatever its operators, the result shows whether a tensor is just the input's channels, scaled.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dlatool.networks.folding import evaluate
from dlatool.networks.graph import Graph, Node, Shape
from dlatool.networks.operators import MOVERS, does_nothing, moved_inputs, setting
from dlatool.networks.pairs import dequantises_an_input
from dlatool.networks.rewrites.fp16 import keeps_its_digits
from dlatool.tensors.input_formats import NCHW, NHWC, InputFormat
from dlatool.tensors.placement import Array

_MAX_NODES = 48
_MAX_ELEMENTS = 1 << 25
# Arithmetic on more channels than a picture has is cheaper as it is than in a 1x1 Conv.
_MAX_PICTURE_CHANNELS = 16
_PIXEL_TYPES = ("uint8", "int8", "float16", "float32")
_PADDING = -1
_ROUNDING = 1e-6


class ScaledChannels(NamedTuple):
    """An NCHW tensor whose channel c is `factors[c] * input[channels[c]] + shifts[c]`."""

    channels: Array
    factors: Array
    shifts: Array
    pads: tuple[int, ...]  # zeros around it: top, left, bottom, right

    @property
    def is_unchanged(self) -> bool:
        is_in_order = np.array_equal(self.channels, np.arange(len(self.channels)))
        return is_in_order and bool((self.factors == 1).all()) and not self.shifts.any()


class Front(NamedTuple):
    """What a model does to one input before its first layers."""

    shape: Shape  # of the input, as NCHW
    dtype: str  # in which the first layers read it
    format: InputFormat | None  # None if the DLA part takes the input as it is
    tensors: dict[str, ScaledChannels]  # in terms of the DLA part's input

    def input_scale(self, scales: Mapping[str, float]) -> float | None:
        """The int8 scale of the DLA part's input that follows from its tensors' scales."""
        found = []
        for name in self.tensors.keys() & scales.keys():
            scaled = self.tensors[name]
            if len(set(scaled.channels)) == self.shape[1]:
                ranges = (127 * scales[name] + np.abs(scaled.shifts)) / np.abs(scaled.factors)
                found.append(float(ranges.max()) / 127)
        return max(found, default=None)


class _Traced(NamedTuple):
    """For each element of a tensor: the number of its origin, its factor and its shift."""

    origins: Array
    factors: Array
    shifts: Array


def find_front(graph: Graph, name: str) -> Front | None:
    """The front of an input. None if the model's first layers read it as it is."""
    shape = graph.shape(name)
    if shape is None or len(shape) != 4 or graph.dtype(name) not in _PIXEL_TYPES:
        return None
    if not 0 < graph.elements(name) <= _MAX_ELEMENTS:
        return None
    if all(node.op == "Conv" for node in graph.consumers.get(name, ())):
        return None
    ends = _trace_to_ends(graph, name)
    tensors = _scaled_tensors(graph, name, ends, NCHW)
    as_nhwc = _scaled_tensors(graph, name, ends, NHWC)
    if as_nhwc and not any(_is_read_by_a_conv(graph, end) for end in tensors):
        return _with_format(graph, name, (shape[0], shape[3], *shape[1:3]), NHWC, as_nhwc)
    if not tensors:
        return None
    if not graph.is_float(name):
        return _with_format(graph, name, shape, NCHW, tensors)
    # A float NCHW input keeps its meaning, so only what a Conv can absorb is worth rewriting.
    tensors = {
        end: scaled
        for end, scaled in tensors.items()
        if not scaled.is_unchanged and all(node.op == "Conv" for node in graph.consumers[end])
    }
    if not tensors or {graph.dtype(end) for end in tensors} != {graph.dtype(name)}:
        return None
    return Front(shape, str(graph.dtype(name)), None, tensors)


def front_of_quantised(graph: Graph, name: str) -> Front | None:
    """For a map that is quantised already. With a format, a folder can keep its integer type."""
    shape, readers = graph.known_shape(name), graph.consumers.get(name, [])
    if len(shape) != 4 or not readers or not dequantises_an_input(graph, readers[0]):
        return None
    dtype = str(graph.dtype(readers[0].output))
    return Front(
        shape,
        dtype,
        InputFormat(NCHW, str(graph.dtype(name)), (0.0,) * shape[1], (1.0,) * shape[1]),
        {},
    )


def _is_read_by_a_conv(graph: Graph, name: str) -> bool:
    return any(node.op == "Conv" for node in graph.consumers[name])


def _with_format(
    graph: Graph, name: str, shape: Shape, layout: str, tensors: dict[str, ScaledChannels]
) -> Front:
    """Move into the input's format what the first Convs cannot take."""
    mean, std = np.zeros(shape[1], np.float32), np.ones(shape[1], np.float32)
    for end, scaled in tensors.items():
        takes_factors = _weights_can_take_factors(graph, end, scaled)
        if not takes_factors:
            std[scaled.channels] = 1 / scaled.factors
        if not (takes_factors and _bias_can_take_shift(graph, end, scaled)):
            mean[scaled.channels] = -scaled.shifts / scaled.factors
    dtype = str(graph.dtype(next(iter(tensors))))
    left = {
        end: _after_format(scaled, mean, std)
        for end, scaled in tensors.items()
        if graph.dtype(end) == dtype
    }
    given = "float32" if graph.is_float(name) else str(graph.dtype(name))
    return Front(shape, dtype, InputFormat(layout, given, _shortest(mean), _shortest(std)), left)


def _after_format(scaled: ScaledChannels, mean: Array, std: Array) -> ScaledChannels:
    """What is left to do. Of what was moved, only float32's rounding would be."""
    factors = scaled.factors * std[scaled.channels]
    shifts = scaled.shifts + scaled.factors * mean[scaled.channels]
    factors[np.abs(factors - 1) <= _ROUNDING] = 1
    shifts[np.abs(shifts) <= _ROUNDING * np.abs(scaled.shifts)] = 0
    return scaled._replace(factors=factors, shifts=shifts)


def _shortest(values: Array) -> tuple[float, ...]:
    """With no more digits than float32 needs."""
    return tuple(float(str(value + 0)) for value in values)


def _weights_can_take_factors(graph: Graph, name: str, scaled: ScaledChannels) -> bool:
    """A Q/DQ model's weights must stay as they are, and small ones must keep fp16's digits."""
    if graph.is_quantised:
        return False
    convs = [node for node in graph.consumers[name] if node.op == "Conv"]
    kernels = [
        graph.constants[conv.inputs[1]] for conv in convs if conv.inputs[1] in graph.constants
    ]
    least = np.abs(scaled.factors).min()
    return all(keeps_its_digits(weights, weights * least) for weights in kernels)


def _bias_can_take_shift(graph: Graph, name: str, scaled: ScaledChannels) -> bool:
    """Padding is not shifted, so a bias would be wrong at a padded Conv's borders."""
    readers = graph.consumers[name]
    return not any(scaled.pads) and all(
        node.op == "Conv"
        and not any(node.attributes.get("pads", ()))
        and not node.attributes.get("auto_pad", "").startswith("SAME")
        for node in readers
    )


def _trace_to_ends(graph: Graph, name: str) -> dict[str, _Traced]:
    """Trace the front, and return the tensors of it that other nodes read."""
    shape = graph.known_shape(name)
    numbers = np.arange(graph.elements(name), dtype=np.int32).reshape(shape)
    ones = np.broadcast_to(np.float32(1), shape)
    traced = {name: _Traced(numbers, ones, np.broadcast_to(np.float32(0), shape))}
    ends: dict[str, _Traced] = {}
    count = 0
    for node in graph.working_nodes:
        inputs = graph.computed(node.reads)
        if traced.keys().isdisjoint(inputs):
            continue
        results = None
        if count < _MAX_NODES and traced.keys() >= set(inputs):
            results = _trace_node(graph, name, node, traced)
        if results is None:
            ends |= {read: traced[read] for read in inputs if read in traced}
        else:
            traced |= zip(node.writes, results, strict=False)
            count += 1
        for read in inputs:
            if graph.consumers[read][-1] is node:
                traced.pop(read, None)
    return ends


def _trace_node(
    graph: Graph, name: str, node: Node, traced: dict[str, _Traced]
) -> list[_Traced] | None:
    """The node's outputs. None if it is no part of the front of the input `name`."""
    if not all(0 < graph.elements(output) <= _MAX_ELEMENTS for output in node.writes):
        return None
    inputs = graph.computed(node.inputs)
    if does_nothing(graph, node) or _keeps_values(graph, node, graph.dtype(name)):
        return [traced[inputs[0]]]
    if node.op in MOVERS and inputs == moved_inputs(node) and _keeps_pixels(graph, node):
        return _moved(graph, node, traced)
    if len(inputs) != 1:
        return None
    if node.op == "Pad" and inputs[0] == node.inputs[0]:
        return _padded(graph, node, traced[inputs[0]])
    is_picture = min(graph.known_shape(name)[1::2]) <= _MAX_PICTURE_CHANNELS
    if (
        is_picture
        and graph.is_float(node.output)
        and graph.shape(node.output) == graph.shape(inputs[0])
    ):
        return _scaled(graph, node, traced[inputs[0]])
    return None


def _keeps_values(graph: Graph, node: Node, pixel_type: str | None) -> bool:
    """Whether it is a Cast that loses nothing which the DLA would keep."""
    if node.op != "Cast":
        return False
    given, made = graph.dtype(node.inputs[0]), graph.dtype(node.output)
    # A front's integers have 8 bits, whatever holds them, and the DLA's floats have 16.
    if graph.is_float(node.output):
        return True
    return made in ("int16", "int32", "int64", pixel_type) and "int" in str(given)


def _keeps_pixels(graph: Graph, node: Node) -> bool:
    """Whether it leaves the sides whole, unlike a crop or YOLO's Focus."""
    sides = sorted(graph.known_shape(node.inputs[0]))[-2:]
    return all(sorted(graph.known_shape(name))[-2:] == sides for name in node.writes)


def _moved(graph: Graph, node: Node, traced: dict[str, _Traced]) -> list[_Traced] | None:
    constants = {name: graph.constants[name] for name in node.reads if name not in traced}
    fields = []
    for field in range(len(_Traced._fields)):
        values = {name: traced[name][field] for name in moved_inputs(node)}
        try:
            fields.append(evaluate(graph, node, constants | values))
        except Exception:  # the evaluator raises anything at all for what it lacks
            return None
    return [_Traced(*result) for result in zip(*fields, strict=True)]


def _padded(graph: Graph, node: Node, given: _Traced) -> list[_Traced] | None:
    is_zeros = not np.any(setting(graph, node, "value", 2, 0))
    if node.attributes.get("mode", "constant") != "constant" or not is_zeros or node.input(3):
        return None
    amounts = np.reshape(setting(graph, node, "pads", 1), (2, -1)).T
    if amounts.min() < 0:
        return None
    origins = np.pad(given.origins, amounts, constant_values=_PADDING)
    return [_Traced(origins, np.pad(given.factors, amounts), np.pad(given.shifts, amounts))]


def _scaled(graph: Graph, node: Node, given: _Traced) -> list[_Traced] | None:
    """Trace arithmetic with constants."""
    if (terms := _factor_and_shift(graph, node)) is None:
        return None
    factor, shift = terms
    if shift.any() and given.origins.min() == _PADDING:
        # The padding would no longer be zeros.
        return None
    if not (np.isfinite(factor).all() and np.isfinite(shift).all() and np.all(factor)):
        return None
    return [_Traced(given.origins, given.factors * factor, given.shifts * factor + shift)]


def _factor_and_shift(graph: Graph, node: Node) -> tuple[Array, Array] | None:
    constants = [graph.constants[name] for name in node.inputs if name in graph.constants]
    one, zero = np.array(1.0), np.array(0.0)
    if node.op == "BatchNormalization" and len(constants) == 4 and len(node.writes) == 1:
        later_axes = (1,) * (len(graph.known_shape(node.output)) - 2)
        gain, bias, mean, variance = np.array(constants, float).reshape(4, -1, *later_axes)
        factor = gain / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
        return factor, bias - mean * factor
    if len(node.inputs) != 2 or len(constants) != 1:
        return None
    value = constants[0].astype(np.float32)
    if value.size > _MAX_PICTURE_CHANNELS:
        return None
    is_constant_last = node.inputs[1] in graph.constants
    if node.op == "Mul":
        return value, zero
    if node.op == "Add":
        return one, value
    if node.op == "Sub":
        return (one, -value) if is_constant_last else (-one, value)
    if node.op == "Div" and is_constant_last and value.all():
        return 1 / value, zero
    return None


def _scaled_tensors(
    graph: Graph, name: str, ends: dict[str, _Traced], layout: str
) -> dict[str, ScaledChannels]:
    """Those of the front's ends that are NCHW pictures, if the input has that layout."""
    numbers = np.arange(graph.elements(name), dtype=np.int32).reshape(graph.known_shape(name))
    if layout == NHWC:
        numbers = numbers.transpose(0, 3, 1, 2)
    found = {}
    for end, traced in ends.items():
        if graph.is_float(end) and (scaled := _as_scaled_channels(traced, numbers)):
            found[end] = scaled
    return found


def _as_scaled_channels(traced: _Traced, numbers: Array) -> ScaledChannels | None:
    """`numbers` are the input's element numbers, as NCHW."""
    if traced.origins.ndim != 4 or len(traced.origins) != len(numbers):
        return None
    is_pixel = traced.origins[0, 0] != _PADDING
    if not is_pixel.any():
        return None
    top, left = np.argwhere(is_pixel)[0].tolist()
    height, width = numbers.shape[2:]
    pads = top, left, len(is_pixel) - top - height, is_pixel.shape[1] - left - width
    if min(pads) < 0:
        return None
    corners = numbers[0, :, 0, 0]
    firsts, factors, shifts = (field[0, :, top, left].astype(np.float64) for field in traced)
    channels = np.searchsorted(corners, firsts).clip(max=len(corners) - 1)
    amounts = (0, 0), (0, 0), pads[0::2], pads[1::2]
    expected = np.pad(numbers[:, channels], amounts, constant_values=_PADDING)
    if not np.array_equal(traced.origins, expected):
        return None
    for field, by_channel in ((traced.factors, factors), (traced.shifts, shifts)):
        inside = field[:, :, top : top + height, left : left + width]
        if (inside != by_channel.reshape(-1, 1, 1)).any():
            return None
    return ScaledChannels(channels, factors, shifts, pads)
