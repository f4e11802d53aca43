"""The rules for convolutions and pools."""

from collections.abc import Sequence

from dlatool.networks.operators import POOLS, SPATIAL_AXES, Window
from dlatool.networks.rules.rule import (
    GUIDE,
    INFERRED,
    LOGS,
    REFUSED,
    RISKY,
    NodeContext,
    Rule,
    check_at_most,
)
from dlatool.units import format_shape, round_up

MAX_POOL_WINDOW = 8
MAX_KERNEL = 32
MAX_STRIDE = 8
MAX_DILATION = 32
BANKS = 16  # in the convolution buffer

_MAX_POOL_STRIDE = 16
_BANK_BYTES = 32_768
_ENTRIES_IN_A_BANK = 256
_KERNELS_AT_ONCE = 16
_FP16_BYTES = 2
_CONV = ("Conv",)
_DECONV = ("ConvTranspose",)
_USE_SMALLER_LAYERS = "Replace this layer with several smaller ones."


def count_banks(channels: int, width: int, window: Window, kernels: int = 1) -> tuple[int, int]:
    """Count the banks of the convolution buffer that the weights and the data take, in fp16."""
    kernel_height, kernel_width = window.kernel
    weight_bytes = round_up(kernels * channels * kernel_height * kernel_width * _FP16_BYTES, 128)
    atoms_in_a_row = round_up(channels * _FP16_BYTES, 32) // 32 * width
    entries_in_a_row = -(-atoms_in_a_row // 4)
    weight_banks = -(-weight_bytes // _BANK_BYTES)
    data_banks = -(-entries_in_a_row * window.reach(0) // _ENTRIES_IN_A_BANK)
    return weight_banks, data_banks


def count_banks_at_worst(channels: int, width: int, window: Window, groups: int = 1) -> int:
    """Count the banks in two stricter ways, and give the larger count.

    A board has refused what the published count allows. Either way would explain that.
    """
    padded_width = width + window.total_padding(1)
    with_padding = sum(count_banks(channels, padded_width, window))
    weight_banks, _ = count_banks(channels // groups, width, window, _KERNELS_AT_ONCE)
    _, data_banks = count_banks(channels, width, window)
    return max(with_padding, weight_banks + data_banks)


def _check_buffer(context: NodeContext) -> str | None:
    _, channels, _, width = context.input_shape
    groups = context.attribute("group", 1)
    weight_banks, data_banks = count_banks(channels // groups, width, context.window)
    if weight_banks + data_banks <= BANKS:
        return None
    return (
        f"Weights and data need {weight_banks} + {data_banks} banks of the convolution buffer in "
        f"fp16; the DLA has {BANKS}"
    )


def _check_buffer_at_worst(context: NodeContext) -> str | None:
    _, channels, _, width = context.input_shape
    count = count_banks_at_worst(channels, width, context.window, context.attribute("group", 1))
    if count <= BANKS:
        return None
    return f"The Conv may need {count} banks of the convolution buffer in fp16; the DLA has {BANKS}"


def _check_padding_within_kernel(context: NodeContext) -> str | None:
    window = context.window
    for pad, kernel in zip(window.pads, window.kernel * 2, strict=True):
        if pad >= kernel:
            return f"The padding is {pad}; with a kernel of {kernel} the DLA allows {kernel - 1}"
    return None


def _check_deconvolution_padding(context: NodeContext) -> str | None:
    window = context.window
    is_even = window.pads[:2] == window.pads[2:] and not window.is_padded_past_kernel
    # The guide allows no padding, but TensorRT 10.3 has compiled this much.
    if is_even and window.strides == (1, 1) and context.target.pads_deconvolutions:
        return None
    return check_at_most("padding", window.pads, 0)


def _check_no_groups(context: NodeContext) -> str | None:
    return check_at_most("number of groups", [context.attribute("group", 1)], 1)


def _check_deconvolution_sizes(context: NodeContext) -> str | None:
    window = context.window
    for what, sizes in (("kernel", window.kernel), ("stride", window.strides)):
        is_long_line = min(sizes) == 1 and max(sizes) in (64, 96, 128)
        if max(sizes) > MAX_KERNEL and not is_long_line:
            return (
                f"The {what} is {format_shape(sizes)}; the DLA allows at most {MAX_KERNEL}, "
                "or 64, 96 or 128 by 1"
            )
    height, width = window.kernel
    if height == width and 23 <= height <= MAX_KERNEL:
        return f"The kernel is {height}x{width}; TensorRT disables square kernels from 23 to 32"
    return None


def _check_output_padding(context: NodeContext) -> str | None:
    """Check the stated padding, and any that output_shape or auto_pad implies."""
    amounts = list(context.attribute("output_padding", ()))
    for axis in SPATIAL_AXES:
        covered = context.window.span(axis, context.input_shape[2 + axis])
        amounts.append(context.output_shape[2 + axis] - covered)
    return check_at_most("output padding", amounts, 0)


def _check_no_indices(context: NodeContext) -> str | None:
    if len(context.node.writes) > 1:
        return "The DLA's pools cannot output their indices"
    return None


def _check_padding_is_counted(context: NodeContext) -> str | None:
    padding = context.window.pads
    if context.target.is_xavier and any(padding) and not context.attribute("count_include_pad"):
        return f"The average leaves out its padding of {max(padding)}; Xavier must count padding"
    return None


def _check_no_partial_window(context: NodeContext) -> str | None:
    """Runtimes disagree on whether there is a last window, if it would hold only padding."""
    if not context.attribute("ceil_mode"):
        return None
    window = context.window
    for axis in SPATIAL_AXES:
        travel = context.input_shape[2 + axis] + window.total_padding(axis) - window.reach(axis)
        if travel % window.strides[axis]:
            return "With ceil_mode the last window is partial, which no source says the DLA allows"
    return None


def _at_most(
    ops: Sequence[str],
    what: str,
    limit: int,
    *,
    field: str,
    source: str = GUIDE,
    advice: str = _USE_SMALLER_LAYERS,
) -> Rule:
    """Make the rule that no value in this field of the `Window` is over the limit."""
    return Rule(
        ops=ops,
        cause=what,
        verdict=REFUSED,
        source=source,
        limit=f"The {what} is at most {limit}.",
        advice=advice,
        check=lambda context: check_at_most(what, getattr(context.window, field), limit),
    )


_PAD_LESS = "Retrain the model with less padding in this layer."
_DILATE_LESS = "Retrain the model with less dilation in this layer."
_DO_NOT_DILATE = "Retrain the model without dilation in this layer."
# These rules count in fp16 for an int8 build too, so --int8 is no way around them.
_USE_LESS_BUFFER = "Give this layer fewer input channels, or a narrower input."

WINDOW_RULES = (
    _at_most(_CONV, "kernel", MAX_KERNEL, field="kernel"),
    _at_most(_CONV, "stride", MAX_STRIDE, field="strides"),
    _at_most(_CONV, "dilation", MAX_DILATION, field="dilations", advice=_DILATE_LESS),
    _at_most(_CONV, "padding", MAX_KERNEL - 1, field="pads", advice=_PAD_LESS),
    Rule(
        ops=_CONV,
        cause="padding",
        verdict=REFUSED,
        source=GUIDE,
        limit="The padding is less than the kernel, whatever the dilation.",
        advice=_PAD_LESS,
        check=_check_padding_within_kernel,
    ),
    Rule(
        ops=_CONV,
        cause="convolution buffer",
        verdict=REFUSED,
        source=GUIDE,
        limit=f"One kernel and the input rows under it fit the convolution buffer: {BANKS} banks "
        f"of {_BANK_BYTES >> 10} KiB, counted in fp16.",
        advice=_USE_LESS_BUFFER,
        check=_check_buffer,
    ),
    Rule(
        ops=_CONV,
        cause="convolution buffer",
        verdict=RISKY,
        source=LOGS,
        limit="The convolution buffer also suffices with the padding counted, and with "
        f"{_KERNELS_AT_ONCE} kernels at once.",
        advice=_USE_LESS_BUFFER,
        check=_check_buffer_at_worst,
    ),
    Rule(
        ops=_DECONV,
        cause="padding",
        verdict=REFUSED,
        source=GUIDE,
        limit="There is no padding. From TensorRT 10.3, even padding that is less than the kernel "
        "is allowed at stride 1.",
        advice="Remove the layer's padding, and crop its output instead.",
        check=_check_deconvolution_padding,
    ),
    _at_most(_DECONV, "dilation", 1, field="dilations", advice=_DO_NOT_DILATE),
    Rule(
        ops=_DECONV,
        cause="groups",
        verdict=REFUSED,
        source=GUIDE,
        limit="There is one group.",
        advice="Retrain the model without groups in this layer.",
        check=_check_no_groups,
    ),
    Rule(
        ops=_DECONV,
        cause="kernel or stride",
        verdict=REFUSED,
        source=GUIDE,
        limit=f"The kernel and the stride are at most {MAX_KERNEL}, or 64, 96 or 128 by 1. The "
        "kernel is not a square from 23 to 32.",
        advice=_USE_SMALLER_LAYERS,
        check=_check_deconvolution_sizes,
    ),
    Rule(
        ops=_DECONV,
        cause="output padding",
        verdict=REFUSED,
        source=INFERRED,
        limit="There is no output padding, stated or implied.",
        advice="Retrain the model with this layer's kernel equal to its stride.",
        check=_check_output_padding,
    ),
    _at_most(POOLS, "window", MAX_POOL_WINDOW, field="kernel"),
    _at_most(POOLS, "stride", _MAX_POOL_STRIDE, field="strides"),
    _at_most(POOLS, "padding", MAX_POOL_WINDOW - 1, field="pads", advice=_PAD_LESS),
    _at_most(POOLS, "dilation", 1, field="dilations", source=INFERRED, advice=_DO_NOT_DILATE),
    Rule(
        ops=POOLS,
        cause="indices",
        verdict=REFUSED,
        source=INFERRED,
        limit="There is no output of indices.",
        advice="Change the model so that it does not need the pool's indices.",
        check=_check_no_indices,
    ),
    Rule(
        ops=("AveragePool",),
        cause="uncounted padding",
        verdict=REFUSED,
        source=GUIDE,
        limit="On Xavier, a padded average has count_include_pad set.",
        advice="Set the pool's count_include_pad to 1.",
        check=_check_padding_is_counted,
    ),
    Rule(
        ops=POOLS,
        cause="ceil_mode",
        verdict=RISKY,
        source=INFERRED,
        limit="ceil_mode adds no partial window.",
        advice="Use explicit padding in place of ceil_mode.",
        check=_check_no_partial_window,
    ),
)
