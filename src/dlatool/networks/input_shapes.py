"""Fixes the shapes of a model's inputs, since a DLA's are static."""

import math
import shlex
from collections.abc import Mapping, Sequence

from dlatool import messages
from dlatool.errors import FileError, UnavailableError, UsageError
from dlatool.networks.graph import Graph, Shape
from dlatool.tensors.layouts import MAX_TENSOR_BYTES
from dlatool.tensors.names import unknown_name_error
from dlatool.units import format_shape

# One --shape: an input's name, if one was given, and its shape.
GivenShape = tuple[str | None, Shape]
# An input's shape as the model declares it: each axis is its length or its name.
_Axes = list[int | str]

_USUAL_SIZE = 640
_USUAL_CHANNELS = 3
_UNNAMED = "?"
# What exporters write for an axis that has no name. Two such axes need not be equal.
_PLACEHOLDERS = ("", "None", "-1")


def fix_inputs(
    graph: Graph, path: str, shapes: Sequence[GivenShape], likely: Mapping[str, Shape]
) -> tuple[dict[str, int], list[str]]:
    """Give each input a fixed shape.

    Returns the length of each named axis, and the inputs whose batch was left open.
    """
    requested = _shapes_by_name(shapes, graph.inputs)
    if len(graph.inputs) == len(likely) == 1:
        # Two lone inputs correspond, whatever their names.
        likely = dict(zip(graph.inputs, likely.values(), strict=True))
    symbols: dict[str, int] = {}
    requested_symbols: set[str] = set()
    dynamic_batches = []
    # Requested shapes come first, since they fix the axes of the same name in other inputs too.
    for name in sorted(graph.inputs, key=lambda name: name not in requested):
        if graph.dtype(name) is None:
            raise UnavailableError(
                f"the input '{name}' is not a tensor", "Export the model with tensors as inputs."
            )
        axes = _declared_axes(graph, name)
        if name in requested:
            shape = requested[name]
            _check_matches(name, shape, axes)
            requested_symbols.update(_named_lengths(axes, shape))
        else:
            shape = _complete_shape(name, axes, symbols, likely.get(name))
            if axes and isinstance(axes[0], str) and axes[0] not in requested_symbols:
                dynamic_batches.append(name)
        _check_size(name, shape)
        symbols |= _named_lengths(axes, shape)
        graph.set_shape(name, graph.dtype(name), shape)
    if dynamic_batches:
        messages.note(
            f"{path}: taking the dynamic batch of {messages.quoted(dynamic_batches)} as 1; "
            "--shape sets another size"
        )
    return symbols, dynamic_batches


def _shapes_by_name(shapes: Sequence[GivenShape], inputs: Sequence[str]) -> dict[str, Shape]:
    by_name: dict[str, Shape] = {}
    for name, shape in shapes:
        if name is None and len(inputs) != 1:
            raise UsageError(
                f"--shape could mean any of the inputs {messages.quoted(inputs)}",
                "Write --shape NAME=SHAPE.",
            )
        name = name or inputs[0]
        if name not in inputs:
            raise unknown_name_error(name, "input", inputs)
        if by_name.setdefault(name, shape) != shape:
            raise UsageError(f"--shape gives '{name}' two shapes", "Remove one of the two.")
    return by_name


def _declared_axes(graph: Graph, name: str) -> _Axes | None:
    tensor = graph.types[name].tensor_type
    if not tensor.HasField("shape"):
        return None
    axes: _Axes = []
    for axis in tensor.shape.dim:
        if axis.dim_value > 0:
            axes.append(axis.dim_value)
        elif axis.dim_param in _PLACEHOLDERS:
            axes.append(_UNNAMED)
        else:
            axes.append(str(axis.dim_param))
    return axes


def _named_lengths(axes: _Axes | None, shape: Shape) -> dict[str, int]:
    lengths = zip(axes or (), shape, strict=False)
    return {axis: length for axis, length in lengths if isinstance(axis, str) and axis != _UNNAMED}


def _check_matches(name: str, shape: Shape, axes: _Axes | None) -> None:
    if axes is None:
        return
    lengths = zip(axes, shape, strict=False)
    changes_fixed_axis = any(isinstance(axis, int) and axis != length for axis, length in lengths)
    if len(axes) != len(shape) or changes_fixed_axis:
        raise UsageError(
            f"--shape makes '{name}' {format_shape(shape)}, but the model has {_format_axes(axes)}",
            "Only a dynamic axis can be chosen. For another size, export the model again.",
        )


def _check_size(name: str, shape: Shape) -> None:
    problem = f"the input '{name}' is {format_shape(shape)}"
    if 0 in shape:
        raise FileError(f"{problem}, which is empty", "Give every axis a length of at least 1.")
    if math.prod(shape) > MAX_TENSOR_BYTES:
        raise FileError(
            f"{problem}, past the limit of {MAX_TENSOR_BYTES:,} values", "Use a smaller shape."
        )


def _complete_shape(
    name: str, axes: _Axes | None, symbols: Mapping[str, int], likely: Shape | None
) -> Shape:
    """Fill in dynamic axes: from other inputs, then a batch of 1, then from the likely shape."""
    if axes is None:
        raise _shape_needed_error(name, "not stated", [1, 0, 0, 0])
    # An axis that is still open has the length 0.
    lengths = [symbols.get(axis, 0) if isinstance(axis, str) else axis for axis in axes]
    if lengths and not lengths[0]:
        lengths[0] = 1
    if likely and len(likely) == len(lengths):
        lengths = [length or fallback for length, fallback in zip(lengths, likely, strict=True)]
    if 0 in lengths:
        raise _shape_needed_error(name, _format_axes(axes), lengths)
    return tuple(lengths)


def _shape_needed_error(name: str, declared: str, lengths: list[int]) -> UsageError:
    example = [length or _USUAL_SIZE for length in lengths]
    # An image has its channels first, unless its last axis is short.
    if len(lengths) == 4 and not lengths[1] and example[-1] > _USUAL_CHANNELS + 1:
        example[1] = _USUAL_CHANNELS
    value = shlex.quote(f"{name}={format_shape(example)}")
    return UsageError(
        f"the shape of '{name}' is {declared}, and has to be fixed",
        f"Give the shape, as in --shape {value}.",
    )


def _format_axes(axes: _Axes) -> str:
    return f"[{', '.join(map(str, axes))}]"
