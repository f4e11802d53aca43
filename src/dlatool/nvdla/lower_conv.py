"""Lowering a CONV operation."""

import math

import numpy as np

from dlatool.formats.binary import FormatError
from dlatool.nvdla import weights as orders
from dlatool.nvdla.builder import (
    GraphBuilder,
    check_one_precision,
    check_range,
    check_size,
    converter_steps,
    half_from_bits,
    refuse,
    shift_step,
)
from dlatool.nvdla.graph import Convolution, DepthToSpace
from dlatool.nvdla.program import Operation
from dlatool.nvdla.records import FEATURE_FORMAT, Conv, Pair
from dlatool.nvdla.steps import Bounds, LayerValue, Step, bounds_after, saturate, simplify
from dlatool.tensors.placement import Array, Placement, Shape
from dlatool.units import round_up

# The formats that the open compiler emits: four samples a pixel, already in channel order.
_IMAGE_DTYPES = {8: "float16", 12: "int8"}
_IMAGE_CHANNELS = 4


def lower_conv(builder: GraphBuilder, operation: Operation, conv: Conv) -> LayerValue:
    _check_supported(conv)
    source = _read_source(builder, operation, conv)
    weights = _weights(builder, operation, conv)
    if conv.input_format != FEATURE_FORMAT:
        image = operation.addresses.resolve(conv.source.address).memory_id
        builder.image_lanes[image].update(np.flatnonzero(weights.any(axis=(0, 1, 2))).tolist())
    kernels, height, width = conv.destination.shape
    if conv.winograd:
        tiles_shape = (4 * kernels, -(-height // 2), -(-width // 2))
        tiles = _convolve(builder, conv, source, weights, tiles_shape, stride=(2, 2))
        sums = builder.emit(
            DepthToSpace(LayerValue.of(conv.destination.shape, "float32"), tiles, (2, 2))
        )
    else:
        sums = _convolve(builder, conv, source, weights, conv.destination.shape, conv.stride)
    return builder.write(operation, conv.destination, sums)


def _check_supported(conv: Conv) -> None:
    if conv.compressed:
        raise refuse("compressed weights")
    if conv.batch > 1:
        raise refuse("hardware batching")
    check_one_precision(conv.input_dtype, conv.dtype)
    if conv.input_format != FEATURE_FORMAT:
        if _IMAGE_DTYPES.get(conv.input_format) != conv.dtype:
            raise refuse(f"image format {conv.input_format} in {conv.dtype}")
        if conv.source.shape[0] != _IMAGE_CHANNELS or conv.winograd:
            raise refuse("an image input other than a direct convolution of 4 channels")
    if conv.winograd and conv.dtype != "float16":
        raise refuse("integer Winograd")
    if conv.winograd and (conv.stride, conv.dilation) != ((1, 1), (1, 1)):
        raise refuse("Winograd with a stride or dilation")
    if not conv.destination.streamed or conv.source.streamed:
        raise FormatError("damaged: a convolution must read memory and stream its result")
    check_range("stride", conv.stride, 8)
    check_range("dilation", conv.dilation, 32)


def _read_source(builder: GraphBuilder, operation: Operation, conv: Conv) -> LayerValue:
    is_image = conv.input_format != FEATURE_FORMAT
    lanes = _IMAGE_CHANNELS if is_image else None
    if conv.dtype == "float16" or not conv.input_converter.enabled:
        if is_image and conv.input_converter.enabled and any(conv.means or ()):
            raise refuse("subtracting means from an fp16 image")
        return builder.read(operation, conv.source, conv.dtype, lanes)
    stored_dtype = "uint8" if is_image and not conv.signed_samples else conv.dtype
    stored = builder.read(operation, conv.source, stored_dtype, lanes)
    steps = converter_steps(conv.input_converter, conv.means if is_image else None)
    converted = builder.pointwise(stored, steps, conv.dtype)
    if converted is not stored:
        builder.unconfirmed("a convolution's input converter")
    return converted


def _weights(builder: GraphBuilder, operation: Operation, conv: Conv) -> Array:
    shape = _stored_shape(builder, conv)
    address = operation.addresses.resolve(conv.weights.address, conv.weights.offset)
    placement = Placement.flat(address.offset, math.prod(shape), conv.dtype)
    check_size(shape)
    stored = builder.memory_at(address).read_constant(placement, "weights")
    kernels, rows, _, _ = shape
    channels = conv.source.shape[0]
    if conv.winograd:
        return orders.decode_winograd(stored, shape, builder.hardware)[..., :channels]
    if conv.input_format != FEATURE_FORMAT and conv.row_grouping:
        weights = orders.decode_grouped_rows(
            stored, shape, builder.hardware, 1 << conv.row_grouping
        )
    else:
        weights = orders.decode_direct(stored, shape, builder.hardware)
    # An image's kernel is stored one column wide, its real columns folded into the channels.
    return weights.reshape(kernels, rows, -1, channels)


def _stored_shape(builder: GraphBuilder, conv: Conv) -> orders.WeightShape:
    kernels = conv.destination.shape[0]
    channels = conv.source.shape[0]
    stored_channels, rows, columns = conv.kernel
    check_range("kernel", (rows, columns), 32)
    if conv.winograd:
        lanes = builder.lanes(conv.dtype)
        fits = (rows, columns) == (4, 4)
        stored_channels = round_up(channels, lanes)
    elif conv.input_format == FEATURE_FORMAT:
        fits = stored_channels == channels
    else:
        fits = columns == 1 and stored_channels % channels == 0
        check_range("kernel width", [stored_channels // channels], 32)
    if not fits:
        raise FormatError("damaged: the kernel does not fit the input")
    return kernels, rows, columns, stored_channels


def _convolve(
    builder: GraphBuilder,
    conv: Conv,
    source: LayerValue,
    weights: Array,
    shape: Shape,
    stride: Pair,
) -> LayerValue:
    steps: tuple[Step, ...] = ()
    if source.bounds is None:
        padding_value = half_from_bits(conv.padding_value)
        sum_bounds = None
        output = LayerValue.of(shape, "float32")
    else:
        padding_value = _integer_padding(conv)
        low = min(source.bounds[0], padding_value)
        high = max(source.bounds[1], padding_value)
        sum_bounds = _sum_bounds(weights, (int(low), int(high)))
        steps = simplify([shift_step(conv.shift), saturate(32)], sum_bounds)
        output = LayerValue(shape, "int32", bounds_after(steps, sum_bounds))
    layer = Convolution(
        output,
        source,
        weights,
        stride,
        conv.dilation,
        conv.padding,
        padding_value,
        sum_bounds,
        steps,
    )
    check_size(shape)
    check_size((source.shape[0], *layer.reach))
    check_size((shape[2], weights[0].size))
    return builder.emit(layer)


def _integer_padding(conv: Conv) -> int:
    if conv.dtype == "int8" and not -128 <= conv.padding_value <= 127:
        raise refuse(f"padding int8 data with {conv.padding_value}")
    return conv.padding_value


def _sum_bounds(weights: Array, inputs: Bounds) -> Bounds:
    """Bounds on the sum of any of a kernel's products, and so on every partial sum."""
    flat = weights.reshape(len(weights), -1)
    # NumPy sums into int32 twice as fast as into int64.
    total = np.int32 if flat.itemsize == 1 else np.int64
    positive = np.maximum(flat, 0).sum(axis=1, dtype=total).astype(np.int64)
    negative = np.minimum(flat, 0).sum(axis=1, dtype=total).astype(np.int64)
    low = min(inputs[0], 0)
    high = max(inputs[1], 0)
    lowest = (positive * low + negative * high).min()
    highest = (positive * high + negative * low).max()
    return int(lowest), int(highest)
