"""Whether a tensor in one form can serve where another is wanted."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from dlatool import messages
from dlatool.errors import UnavailableError, UsageError
from dlatool.runtime.pipeline.wiring import Buffer, Conversion
from dlatool.tensors.layouts import MAX_TENSOR_BYTES
from dlatool.tensors.ports import Tensor, plain_tensor, without_unit_axes
from dlatool.units import format_bytes, format_shape

# As kernels see a model's tensors.
REAL = "float32"
_FLOATS = ("float16", REAL)


def declared_buffer(name: str, dtype: str, shape: tuple[int, ...], batch: int) -> Buffer:
    """If its first axis is not the batch, it gets one in front, along which runs are stacked."""
    tensor = plain_tensor(name, shape if shape[0] in (1, batch) else (1, *shape), dtype)
    if tensor.size_bytes > MAX_TENSOR_BYTES:
        raise UsageError(
            f"'{name}' takes {format_bytes(tensor.size_bytes)}; "
            f"the limit is {format_bytes(MAX_TENSOR_BYTES)}",
            "Check its shape.",
        )
    return Buffer(tensor)


def as_declared(
    buffer: Buffer, dtype: str, shape: tuple[int, ...], is_input: bool, as_in_onnx: bool
) -> Tensor:
    """As a port. An input's declaration was checked when it was first read.

    With `as_in_onnx`, an output's runs are joined along its first axis, whatever that is.
    """
    tensor = buffer.tensor
    if shape[0] != tensor.batch and (is_input or not as_in_onnx):
        shape = (tensor.batch, *shape)
    if is_input:
        return replace(tensor, declared=(shape, dtype)) if buffer.is_packed else tensor
    is_real = tensor.dtype in _FLOATS or buffer.scale is not None
    has_type = dtype in _FLOATS if is_real else dtype == tensor.dtype
    if (
        not has_type
        or without_unit_axes(shape) != without_unit_axes(tensor.shape)
        or not tensor.placement
    ):
        raise UsageError(
            f"'{tensor.name}' is {format_shape(tensor.shape)} {tensor.dtype}, not as declared",
            "Only axes of length one, and a float's width, may differ. An integer needs a scale.",
        )
    return replace(tensor, declared=(shape, dtype))


def plain_twin(buffer: Buffer) -> Buffer:
    """A new buffer for it, in the form that a kernel sees."""
    tensor = buffer.tensor
    if tensor.input_format:
        return Buffer(tensor.as_given)
    if buffer.is_packed:
        return Buffer(plain_tensor(tensor.name, tensor.shape, REAL))
    return Buffer(replace(tensor, rounding=None))


def joined_shape(given: Tensor, wanted: Tensor, taker: str) -> tuple[int, ...]:
    """Axes of length one do not count, and nor does an image input's padding."""
    wanted = wanted.as_given
    for channels in wanted.channel_counts or (None,):
        shape = (wanted.shape[0], channels, *wanted.shape[2:]) if channels else wanted.shape
        if without_unit_axes(shape) == without_unit_axes(given.shape):
            return shape
    raise UsageError(
        f"'{given.name}' is {format_shape(given.shape)}, "
        f"but {taker} takes {format_shape(wanted.shape)}",
        "Correct its shape, or put a kernel between. A model's tensors are NCHW.",
    )


def check_type(given: Tensor, wanted: str | None, taker: str) -> None:
    if given.dtype != wanted:
        raise UsageError(
            f"'{given.name}' is {given.dtype}, but {taker} takes it as {wanted}",
            f"Stages meet in {REAL}. Only a kernel with `packed: true` has a model's own type.",
        )


def with_integers(buffer: Buffer, meaning: Literal["numbers", "ambiguous"]) -> Buffer:
    return replace(buffer, tensor=replace(buffer.tensor, integers_are=meaning))


def can_share(given: Buffer, wanted: Buffer, has_zero_padding: bool) -> bool:
    """A DLA may leave anything in an output's padding, and an input's must be zero."""
    if given.tensor.input_format != wanted.tensor.input_format:
        return False
    if not given.is_packed and not wanted.is_packed:
        kinds = {
            (each.tensor.dtype, without_unit_axes(each.tensor.shape)) for each in (given, wanted)
        }
        # Converting is what counts the values that a simulation's input cannot hold.
        return len(kinds) == 1 and wanted.tensor.rounding in (None, given.tensor.rounding)
    ours, theirs = (replace(each.tensor, strides=(), integers_are=None) for each in (given, wanted))
    if ours != theirs or given.scale != wanted.scale:
        return False
    has_padding = ours.size_bytes > math.prod(ours.shape) * np.dtype(ours.dtype).itemsize
    return has_zero_padding or (ours.placement is not None and not has_padding)


def is_unscaled(buffer: Buffer) -> bool:
    return buffer.is_packed and buffer.tensor.is_integer and buffer.scale is None


def conversion_between(
    source: Buffer, target: Buffer, taker: str, is_on_host: bool = False
) -> Conversion:
    shape = joined_shape(source.tensor, target.tensor, taker)
    if source.is_packed and target.is_packed and source.tensor.batch != target.tensor.batch:
        raise UsageError(
            f"'{source.name}' has a batch of {source.tensor.batch}, and {taker} takes "
            f"{target.tensor.batch}",
            "Build both models for one batch, or put a kernel between.",
        )
    if shape != target.tensor.as_given.shape:
        messages.note(f"padding '{source.name}' with zeros to the 4 channels that {taker} takes")
    given = plain_twin(source).tensor
    wanted = plain_twin(target).tensor.dtype
    if target.tensor.input_format:
        # Only the host applies one, and it takes any type of number.
        is_on_host = True
    elif not (is_on_host and {given.dtype, wanted} <= set(_FLOATS)):
        check_type(given, wanted, taker)
    packed = [each for each in (source, target) if each.is_packed]
    if any(each.tensor.placement is None for each in packed):
        raise UnavailableError(
            f"dlatool does not know the layout of '{source.name}'",
            "Give a kernel its bytes with `packed: true`, or rebuild it with another I/O format.",
        )
    if unscaled := list(filter(is_unscaled, packed)):
        whose = "takes" if unscaled[0] is target else "makes"
        raise UsageError(
            f"'{source.name}' is {unscaled[0].tensor.dtype} in the model that {whose} it, "
            "and has no scale there",
            "A loadable does not store its scales. Give that stage `calib:` or `scale:`.",
        )
    return Conversion(source, target, shape, is_on_host)
