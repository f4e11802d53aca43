"""Chooses and specialises the kernels that compute each kind of layer."""

import math

import numpy as np

from dlatool.nvdla import graph
from dlatool.nvdla.steps import LayerValue
from dlatool.runtime.stages.gpu.calls import (
    Arguments,
    Call,
    Macros,
    call_with_threads,
    number_macros,
    shape_macros,
)
from dlatool.runtime.stages.gpu.convolution import convolution_call
from dlatool.runtime.stages.gpu.step_code import steps_code
from dlatool.runtime.stages.gpu.storage import pitch_of
from dlatool.tensors.placement import Array, Placement

_WARP = 32


def calls_for(layer: graph.Layer) -> list[Call]:
    """Return the launches that compute a layer, in order."""
    match layer:
        case graph.Convolution():
            return [convolution_call(layer)]
        case graph.Pointwise():
            arguments = Arguments([layer.source])
            steps = steps_code(layer.steps, layer.source_bounds, arguments)
            return [_by_runs("pointwise", layer, {}, arguments, steps)]
        case graph.Pooling():
            return [_pooling(layer)]
        case graph.SquareSum():
            return [_by_elements("square_sum", layer, {"WINDOW": layer.window})]
        case graph.Softmax():
            macros = shape_macros(layer.output, layer.source)
            return [call_with_threads("softmax", macros, Arguments([layer.source]), _WARP)]
        case graph.DepthToSpace():
            macros = number_macros("BLOCK_", "HEIGHT WIDTH", layer.block)
            return [_by_elements("depth_to_space", layer, macros)]
        case graph.Assemble():
            return [_copy_box(layer.output, piece) for piece in layer.pieces]
        case graph.Pack():
            calls = [_pack(layer.output, *part) for part in layer.parts]
            if layer.background is not None:
                calls.insert(0, _repeat(layer.output, layer.background))
            return calls
        case graph.Unpack():
            macros = _placement_macros(layer.placement)
            return [_by_runs("unpack", layer, macros, Arguments([layer.source]))]


def starts_from_zeros(layer: graph.Layer) -> bool:
    """Tell whether a layer's kernels leave parts of its output unwritten."""
    if isinstance(layer, graph.Pack):
        return layer.background is None
    return isinstance(layer, graph.Assemble)


def _by_runs(
    file: str,
    layer: graph.Pointwise | graph.Pooling | graph.Unpack,
    macros: Macros,
    arguments: Arguments,
    steps: str = "",
) -> Call:
    """Launch a thread for each run of channels in the output, of up to 16 bytes."""
    output = layer.output
    pitch = pitch_of(output)
    run = math.gcd(pitch, 16 // np.dtype(output.dtype).itemsize)
    macros = {**shape_macros(output, layer.source), **macros, "RUN": run}
    threads = math.prod(output.shape[1:]) * pitch // run
    return call_with_threads(file, macros, arguments, threads, steps)


def _by_elements(file: str, layer: graph.SquareSum | graph.DepthToSpace, macros: Macros) -> Call:
    """Launch a thread for each element of the output."""
    threads = math.prod(layer.output.shape[1:]) * pitch_of(layer.output)
    macros = {**shape_macros(layer.output, layer.source), **macros}
    return call_with_threads(file, macros, Arguments([layer.source]), threads)


def _pooling(layer: graph.Pooling) -> Call:
    macros = number_macros(
        "", "WINDOW_HEIGHT WINDOW_WIDTH STRIDE_Y STRIDE_X", layer.window + layer.stride
    )
    macros |= number_macros("PADDING_", "TOP LEFT", layer.padding)
    macros |= {
        "METHOD": layer.method.upper(),
        "WORKING_TYPE": "int32" if layer.source.bounds else "float32",
    }
    padding = np.full(16, layer.padding_value, layer.source.dtype)
    return _by_runs("pooling", layer, macros, Arguments([layer.source, padding]))


def _copy_box(output: LayerValue, piece: graph.Piece) -> Call:
    macros = shape_macros(output, piece.source)
    macros |= number_macros("BOX_", "CHANNELS HEIGHT WIDTH", piece.shape)
    macros |= number_macros("FROM_", "CHANNEL Y X", piece.source_origin)
    macros |= number_macros("TO_", "CHANNEL Y X", piece.origin)
    return call_with_threads("copy_box", macros, Arguments([piece.source]), math.prod(piece.shape))


def _repeat(output: LayerValue, background: Array) -> Call:
    return call_with_threads(
        "repeat", {"PITCH": len(background)}, Arguments([background]), output.elements
    )


def _pack(output: LayerValue, source: LayerValue, placement: Placement) -> Call:
    macros = shape_macros(output, source) | _placement_macros(placement)
    threads = placement.groups * placement.lanes * math.prod(source.shape[1:])
    return call_with_threads("pack", macros, Arguments([source]), threads)


def _placement_macros(placement: Placement) -> dict[str, int | str]:
    names = ("offset", "lanes", "lane_stride", "pixel_stride", "line_stride", "surface_stride")
    return {name.upper(): getattr(placement, name) for name in names}
