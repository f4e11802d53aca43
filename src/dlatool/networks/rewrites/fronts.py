"""Finds the preprocessing at the front of a model: casts, layout, channel order, normalisation.

Whatever the front's operators, its trace shows whether a tensor is just the input's channels,
scaled.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from dlatool.networks.graph import Graph, Node, Shape
from dlatool.networks.pairs import dequantises_an_input
from dlatool.networks.rewrites.fp16 import keeps_its_digits
from dlatool.networks.rewrites.tracing import (
    MAX_ELEMENTS,
    PADDING,
    Trace,
    element_numbers,
    trace_front,
)
from dlatool.tensors.input_formats import NCHW, NHWC, InputFormat
from dlatool.tensors.placement import Array

_PIXEL_TYPES = ("uint8", "int8", "float16", "float32")
_ROUNDING = 1e-6


class ScaledChannels(NamedTuple):
    """An NCHW tensor whose channel c is `factors[c] * input[channels[c]] + shifts[c]`."""

    channels: Array
    factors: Array
    shifts: Array
    pads: tuple[int, ...]  # zeros around it: top, left, bottom, right

    @property
    def is_unchanged(self) -> bool:
        """Whether the channels keep their order and their values."""
        is_in_order = np.array_equal(self.channels, np.arange(len(self.channels)))
        return is_in_order and bool((self.factors == 1).all()) and not self.shifts.any()


class Front(NamedTuple):
    """What a model does to one input before its first layers."""

    shape: Shape  # of the input, as NCHW
    dtype: str  # in which the first layers read it
    format: InputFormat | None  # None if the DLA part takes the input as it is
    tensors: dict[str, ScaledChannels]  # in terms of the DLA part's input

    def input_scale(self, scales: Mapping[str, float]) -> float | None:
        """Derive the int8 scale of the DLA part's input from the scales of the front's tensors."""
        found = []
        for name in self.tensors.keys() & scales.keys():
            scaled = self.tensors[name]
            if len(set(scaled.channels)) == self.shape[1]:
                ranges = (127 * scales[name] + np.abs(scaled.shifts)) / np.abs(scaled.factors)
                found.append(float(ranges.max()) / 127)
        return max(found, default=None)


def find_front(graph: Graph, name: str) -> Front | None:
    """Find the front of an input. None if the model's first layers read the input as it is."""
    shape = graph.shape(name)
    if shape is None or len(shape) != 4 or graph.dtype(name) not in _PIXEL_TYPES:
        return None
    if not 0 < graph.elements(name) <= MAX_ELEMENTS or _only_convs_read(graph, name):
        return None
    ends = trace_front(graph, name)
    as_nchw = _find_scaled_tensors(graph, name, ends, NCHW)
    as_nhwc = _find_scaled_tensors(graph, name, ends, NHWC)
    if as_nhwc and not any(_convs_reading(graph, end) for end in as_nchw):
        batch, height, width, channels = shape
        return _front_with_format(graph, name, (batch, channels, height, width), NHWC, as_nhwc)
    if not as_nchw:
        return None
    if not graph.is_float(name):
        return _front_with_format(graph, name, shape, NCHW, as_nchw)
    # A float NCHW input keeps its meaning, so only what a Conv can absorb is worth rewriting.
    tensors = {}
    for end, scaled in as_nchw.items():
        if not scaled.is_unchanged and _only_convs_read(graph, end):
            tensors[end] = scaled
    if set(map(graph.dtype, tensors)) != {graph.dtype(name)}:
        return None
    return Front(shape, str(graph.dtype(name)), None, tensors)


def front_of_quantised(graph: Graph, name: str) -> Front | None:
    """Make the front of an input that is quantised already, so that a folder keeps its type."""
    shape = graph.known_shape(name)
    readers = graph.consumers.get(name, [])
    if len(shape) != 4 or not readers or not dequantises_an_input(graph, readers[0]):
        return None
    channels = shape[1]
    unchanged = InputFormat(NCHW, str(graph.dtype(name)), (0.0,) * channels, (1.0,) * channels)
    return Front(shape, str(graph.dtype(readers[0].output)), unchanged, {})


def _convs_reading(graph: Graph, name: str) -> list[Node]:
    return [node for node in graph.consumers[name] if node.op == "Conv"]


def _only_convs_read(graph: Graph, name: str) -> bool:
    return all(node.op == "Conv" for node in graph.consumers.get(name, ()))


def _front_with_format(
    graph: Graph, name: str, shape: Shape, layout: str, tensors: dict[str, ScaledChannels]
) -> Front:
    """Make a front whose input format does whatever the first Convs cannot."""
    mean = np.zeros(shape[1], np.float32)
    std = np.ones(shape[1], np.float32)
    for end, scaled in tensors.items():
        takes_factors = _weights_can_take_factors(graph, end, scaled)
        if not takes_factors:
            std[scaled.channels] = 1 / scaled.factors
        if not (takes_factors and _bias_can_take_shift(graph, end, scaled)):
            mean[scaled.channels] = -scaled.shifts / scaled.factors
    dtype = str(graph.dtype(next(iter(tensors))))
    remainders = {}
    for end, scaled in tensors.items():
        if graph.dtype(end) == dtype:
            remainders[end] = _remainder_after_format(scaled, mean, std)
    input_type = "float32" if graph.is_float(name) else str(graph.dtype(name))
    input_format = InputFormat(layout, input_type, _shorten_digits(mean), _shorten_digits(std))
    return Front(shape, dtype, input_format, remainders)


def _remainder_after_format(scaled: ScaledChannels, mean: Array, std: Array) -> ScaledChannels:
    """Find what is left to do once the format has normalised, ignoring float32's rounding."""
    factors = scaled.factors * std[scaled.channels]
    shifts = scaled.shifts + scaled.factors * mean[scaled.channels]
    factors[np.abs(factors - 1) <= _ROUNDING] = 1
    shifts[np.abs(shifts) <= _ROUNDING * np.abs(scaled.shifts)] = 0
    return scaled._replace(factors=factors, shifts=shifts)


def _shorten_digits(values: Array) -> tuple[float, ...]:
    """Give each value no more digits than float32 needs. Adding 0 turns -0 into 0."""
    return tuple(float(str(value + 0)) for value in values)


def _weights_can_take_factors(graph: Graph, name: str, scaled: ScaledChannels) -> bool:
    """A Q/DQ model's weights must stay as they are, and small ones must keep fp16's digits."""
    if graph.is_quantised:
        return False
    smallest_factor = np.abs(scaled.factors).min()
    for conv in _convs_reading(graph, name):
        weights = graph.constants.get(conv.inputs[1])
        if weights is not None and not keeps_its_digits(weights, weights * smallest_factor):
            return False
    return True


def _bias_can_take_shift(graph: Graph, name: str, scaled: ScaledChannels) -> bool:
    """Padding is not shifted, so a bias would be wrong at a padded Conv's borders."""
    if any(scaled.pads) or not _only_convs_read(graph, name):
        return False
    return not any(map(_is_padded, graph.consumers[name]))


def _is_padded(conv: Node) -> bool:
    attributes = conv.attributes
    return any(attributes.get("pads", ())) or attributes.get("auto_pad", "").startswith("SAME")


def _find_scaled_tensors(
    graph: Graph, name: str, ends: dict[str, Trace], layout: str
) -> dict[str, ScaledChannels]:
    """Find the ends of a front that are NCHW pictures, supposing that the input has this layout."""
    numbers = element_numbers(graph, name)
    if layout == NHWC:
        numbers = numbers.transpose(0, 3, 1, 2)
    found = {}
    for end, trace in ends.items():
        if graph.is_float(end) and (scaled := _as_scaled_channels(trace, numbers)):
            found[end] = scaled
    return found


def _as_scaled_channels(trace: Trace, numbers: Array) -> ScaledChannels | None:
    """Read a trace as whole channels of the input, whose element `numbers` are laid out as NCHW."""
    if trace.origins.ndim != 4 or len(trace.origins) != len(numbers):
        return None
    is_pixel = trace.origins[0, 0] != PADDING
    if not is_pixel.any():
        return None
    height, width = numbers.shape[2:]
    top, left = np.argwhere(is_pixel)[0].tolist()
    bottom = is_pixel.shape[0] - top - height
    right = is_pixel.shape[1] - left - width
    if bottom < 0 or right < 0:
        return None
    # Guess from the first pixel of each channel, and then check the guess on all the others.
    origins, factors, shifts = (field[0, :, top, left].astype(np.float64) for field in trace)
    first_pixels = numbers[0, :, 0, 0]
    channels = np.searchsorted(first_pixels, origins).clip(max=len(first_pixels) - 1)
    amounts = [(0, 0), (0, 0), (top, bottom), (left, right)]
    expected = np.pad(numbers[:, channels], amounts, constant_values=PADDING)
    if not np.array_equal(trace.origins, expected):
        return None
    for field, per_channel in ((trace.factors, factors), (trace.shifts, shifts)):
        inside = field[:, :, top : top + height, left : left + width]
        if (inside != per_channel.reshape(-1, 1, 1)).any():
            return None
    return ScaledChannels(channels, factors, shifts, (top, left, bottom, right))
