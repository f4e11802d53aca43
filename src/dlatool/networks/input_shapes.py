"""Fixing the shapes of a model's inputs, since a DLA's are static."""

import math
import shlex
from collections.abc import Mapping, Sequence

from dlatool import messages
from dlatool.errors import FileError, UnavailableError, UsageError
from dlatool.networks.graph import Graph, Shape
from dlatool.tensors.layouts import MAX_TENSOR_BYTES
from dlatool.tensors.names import unknown_name_error
from dlatool.units import format_shape

# An input's name, if one was given, and its shape.
GivenShape = tuple[str | None, Shape]
# Each axis is its length or its name.
_Axes = list[int | str]

_USUAL_SIZE, _USUAL_CHANNELS = 640, 3
_UNNAMED = "?"
# What exporters write for an axis that has no name. Two such axes need not be equal.
_PLACEHOLDERS = ("", "None", "-1")


def fix_inputs(
    graph: Graph, path: str, shapes: Sequence[GivenShape], likely: Mapping[str, Shape]
) -> tuple[dict[str, int], list[str]]:
    """The length of each named axis, and the inputs whose batch was left open."""
    given = _by_name(shapes, graph.inputs)
    symbols: dict[str, int] = {}
    dynamic_batches = []
    chosen: set[int | str] = set()  # the axes that --shape has settled
    # What is given comes first, since it settles the axes of that name in the other inputs too.
    for name in sorted(graph.inputs, key=lambda name: name not in given):
        if graph.dtype(name) is None:
            raise UnavailableError(f"its input '{name}' is no tensor", "Export it with tensors.")
        axes = _axes_of(graph, name)
        lone = next(iter(likely.values())) if len(graph.inputs) == len(likely) == 1 else None
        if name in given:
            shape = _checked(given[name], axes, name)
            chosen.update(each for each in axes or () if each != _UNNAMED)
        else:
            shape = _completed(axes, symbols, likely.get(name, lone), name)
            if axes and isinstance(axes[0], str) and axes[0] not in chosen:
                dynamic_batches.append(name)
        if 0 in shape or math.prod(shape) > MAX_TENSOR_BYTES:
            raise FileError(
                f"its input '{name}' is {format_shape(shape)}: empty, or past the limit of "
                f"{MAX_TENSOR_BYTES:,} values",
                "Check its shape.",
            )
        named = zip(axes or (), shape, strict=False)
        symbols |= {
            axis: length for axis, length in named if isinstance(axis, str) and axis != _UNNAMED
        }
        graph.set_shape(name, graph.dtype(name), shape)
    if dynamic_batches:
        messages.note(
            f"{path}: taking the dynamic batch of {messages.quoted(dynamic_batches)} as 1; "
            "--shape sets another"
        )
    return symbols, dynamic_batches


def _by_name(shapes: Sequence[GivenShape], inputs: Sequence[str]) -> dict[str, Shape]:
    given: dict[str, Shape] = {}
    for name, shape in shapes:
        if name is None and len(inputs) != 1:
            raise UsageError(
                f"--shape could mean any of {messages.quoted(inputs)}", "Write --shape NAME=SHAPE."
            )
        if (name := name or inputs[0]) not in inputs:
            raise unknown_name_error(name, "input", inputs)
        if given.setdefault(name, shape) != shape:
            raise UsageError(f"--shape gives '{name}' two shapes", "Remove one.")
    return given


def _axes_of(graph: Graph, name: str) -> _Axes | None:
    tensor = graph.types[name].tensor_type
    if not tensor.HasField("shape"):
        return None
    axes: _Axes = [
        each.dim_value if each.dim_value > 0 else str(each.dim_param) for each in tensor.shape.dim
    ]
    return [_UNNAMED if each in _PLACEHOLDERS else each for each in axes]


def _checked(shape: Shape, axes: _Axes | None, name: str) -> Shape:
    pairs = zip(axes or (), shape, strict=False)
    if axes is not None and (
        len(axes) != len(shape) or any(isinstance(a, int) and a != b for a, b in pairs)
    ):
        raise UsageError(
            f"--shape makes '{name}' {format_shape(shape)}, and the model has {_spelled(axes)}",
            "Only a dynamic axis can be chosen. Export it again for another size.",
        )
    return shape


def _completed(
    axes: _Axes | None, symbols: Mapping[str, int], likely: Shape | None, name: str
) -> Shape:
    lengths = [symbols.get(each, 0) if isinstance(each, str) else each for each in axes or ()]
    if lengths and not lengths[0]:
        lengths[0] = 1
    if likely and len(likely) == len(lengths):
        lengths = [own or other for own, other in zip(lengths, likely, strict=True)]
    if axes is None or 0 in lengths:
        example = _example(lengths or [1, 0, 0, 0])
        raise UsageError(
            f"the shape of '{name}' is {'not stated' if axes is None else _spelled(axes)}, "
            "and has to be fixed",
            f"Give it, as in --shape {shlex.quote(f'{name}={format_shape(example)}')}.",
        )
    return tuple(lengths)


def _example(lengths: list[int]) -> list[int]:
    """For those that are 0. An image has its channels first, unless its last axis is short."""
    example = [each or _USUAL_SIZE for each in lengths]
    if len(lengths) == 4 and not lengths[1] and example[-1] > _USUAL_CHANNELS + 1:
        example[1] = _USUAL_CHANNELS
    return example


def _spelled(axes: _Axes) -> str:
    return f"[{', '.join(map(str, axes))}]"
