"""Holding a new loadable's inputs and outputs to those of the model that it was made of."""

from collections.abc import Collection, Sequence

from dlatool.errors import LinkError
from dlatool.messages import quoted
from dlatool.networks.building.io_formats import IoFormat, Precisions
from dlatool.networks.graph import Graph
from dlatool.service.folder.record import DLA, LOADABLE
from dlatool.service.inspect_module.loadable import TensorFacts, inspect_loadable
from dlatool.units import format_shape

_DTYPES = {"fp16": "float16", "int8": "int8"}


def check_tensors(
    data: bytes, dla: Graph, precisions: Precisions, options: Sequence[str], scaled: Collection[str]
) -> bool:
    """Whether any of them is int8. A format that is among the user's `options` is theirs."""
    found = inspect_loadable(LOADABLE, data, None, None)
    sides = (
        ("input", found.inputs, dla.inputs, precisions.inputs),
        ("output", found.outputs, dla.outputs, precisions.outputs),
    )
    for role, tensors, names, formats in sides:
        if sorted(each.name for each in tensors) != sorted(names):
            raise LinkError(
                f"the loadable's {role}s are {quoted(each.name for each in tensors)}, "
                f"and {DLA}'s are {quoted(names)}"
            )
        is_chosen = any(each.startswith(f"--{role}IOFormats") for each in options)
        for tensor in tensors:
            _check_shape(tensor, dla.known_shape(tensor.name))
            _check_type(tensor, None if is_chosen else formats[names.index(tensor.name)], scaled)
    return any(each.dtype == "int8" for each in (*found.inputs, *found.outputs))


def _check_shape(tensor: TensorFacts, shape: tuple[int, ...]) -> None:
    # It is not known whether a colour image is described with its fourth, padding channel.
    may_be_padded = tensor.layout == "dla_hwc4" and shape[1] == 3
    padded = (shape[0], 4, *shape[2:]) if may_be_padded else shape
    if tensor.shape not in (shape, padded):
        raise LinkError(
            f"'{tensor.name}' is {format_shape(tensor.shape)} in the loadable, "
            f"and {format_shape(shape)} in {DLA}"
        )


def _check_type(tensor: TensorFacts, wanted: IoFormat | None, scaled: Collection[str]) -> None:
    if wanted and tensor.dtype != _DTYPES[wanted.precision]:
        raise LinkError(
            f"'{tensor.name}' is {tensor.dtype}, where {wanted.precision} was asked for"
        )
    if tensor.dtype == "int8" and tensor.name not in scaled:
        raise LinkError(f"'{tensor.name}' is int8, and has no scale")
