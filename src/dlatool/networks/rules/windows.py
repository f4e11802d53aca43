"""The rules for convolutions and pools."""

from dlatool.networks.operators import POOLS, Window
from dlatool.networks.rules.rule import (
    GUIDE,
    INFERRED,
    LOGS,
    REFUSED,
    RISKY,
    NodeContext,
    Rule,
    above,
)
from dlatool.units import format_shape, round_up

WIDEST_POOL, LONGEST_POOL_STRIDE = 8, 16
WIDEST_KERNEL, LONGEST_STRIDE = 32, 8
WIDEST_DILATION = 32
BANKS = 16

_BANK_BYTES, _ENTRIES_IN_A_BANK = 32_768, 256
_KERNELS_AT_ONCE = 16
_FP16_BYTES = 2
_CONV, _DECONV = ("Conv",), ("ConvTranspose",)
_SMALLER_LAYERS = "Use several smaller layers."
_LESS_IN_THE_BUFFER = "Use fewer input channels, a narrower input, or int8."


def banks(channels: int, width: int, window: Window, kernels: int = 1) -> tuple[int, int]:
    """Of the convolution buffer, for weights and for data, in fp16."""
    height, across = window.kernel
    weight_bytes = round_up(kernels * channels * height * across * _FP16_BYTES, 128)
    entries_in_a_row = -(-(round_up(channels * _FP16_BYTES, 32) // 32 * width) // 4)
    return (
        -(-weight_bytes // _BANK_BYTES),
        -(-entries_in_a_row * window.reach(0) // _ENTRIES_IN_A_BANK),
    )


def banks_at_worst(channels: int, width: int, window: Window, groups: int = 1) -> int:
    """A board refused what the published count allows. Either stricter count explains that."""
    padded = banks(channels, width + window.pads[1] + window.pads[3], window)
    many_kernels = banks(channels // groups, width, window, _KERNELS_AT_ONCE)[0]
    return max(sum(padded), many_kernels + banks(channels, width, window)[1])


def _overflows(context: NodeContext) -> str | None:
    _, channels, _, width = context.given
    weights, data = banks(channels // context.attribute("group", 1), width, context.window)
    if weights + data <= BANKS:
        return None
    return f"it needs {weights} + {data} banks of the convolution buffer in fp16; at most {BANKS}"


def _may_overflow(context: NodeContext) -> str | None:
    _, channels, _, width = context.given
    count = banks_at_worst(channels, width, context.window, context.attribute("group", 1))
    if count <= BANKS:
        return None
    return f"it may need {count} banks of the convolution buffer in fp16; at most {BANKS}"


def _padding_past_kernel(context: NodeContext) -> str | None:
    window = context.window
    for pad, kernel in zip(window.pads, window.kernel * 2, strict=True):
        if pad >= kernel:
            return f"padding {pad}; at most {kernel - 1}, one less than the kernel"
    return None


def _deconvolution_size(what: str, sizes: tuple[int, ...]) -> str | None:
    if max(sizes) <= WIDEST_KERNEL or (min(sizes) == 1 and max(sizes) in (64, 96, 128)):
        return None
    return f"{what} {format_shape(sizes)}; at most 32, or 64, 96 or 128 by 1"


def _deconvolution_padding(context: NodeContext) -> str | None:
    """The guide allows none, but TensorRT 10.3 has compiled even padding at stride 1."""
    window = context.window
    is_even = window.pads[:2] == window.pads[2:] and not _padding_past_kernel(context)
    if is_even and window.strides == (1, 1) and context.target.pads_deconvolutions:
        return None
    return above("padding", window.pads, 0)


def _disabled_square(context: NodeContext) -> str | None:
    height, width = context.window.kernel
    is_disabled = height == width and 23 <= height <= WIDEST_KERNEL
    return f"kernel {height}x{width}; squares from 23 to 32 are disabled" if is_disabled else None


def _output_padding(context: NodeContext) -> str | None:
    """Stated, or implied by an output_shape or auto_pad that the kernel does not reach."""
    window = context.window
    reached = [(context.given[2 + at] - 1) * window.strides[at] + window.reach(at) for at in (0, 1)]
    implied = [context.made[2 + at] - reached[at] for at in (0, 1)]
    return above("output_padding", [*implied, *context.attribute("output_padding", ())], 0)


def _leaves_padding_out(context: NodeContext) -> str | None:
    if (
        context.target.is_xavier
        and any(context.window.pads)
        and not context.attribute("count_include_pad")
    ):
        return f"padding {max(context.window.pads)} with count_include_pad 0; Xavier needs 1"
    return None


def _rounds_up(context: NodeContext) -> str | None:
    """Runtimes disagree on whether there is a last window, if it would hold only padding."""
    window = context.window
    spans = [context.given[2 + at] + sum(window.pads[at::2]) - window.reach(at) for at in (0, 1)]
    is_uneven = any(span % stride for span, stride in zip(spans, window.strides, strict=True))
    if context.attribute("ceil_mode") and is_uneven:
        return "ceil_mode adds a partial window, of which no source speaks"
    return None


def _limit(ops: tuple[str, ...], what: str, field: str, most: int, source: str = GUIDE) -> Rule:
    return Rule(
        ops,
        what,
        REFUSED,
        source,
        _SMALLER_LAYERS if most > 1 else f"Train it without {what}.",
        lambda context: above(what, getattr(context.window, field), most),
    )


WINDOWS = (
    _limit(_CONV, "kernel", "kernel", WIDEST_KERNEL),
    _limit(_CONV, "stride", "strides", LONGEST_STRIDE),
    _limit(_CONV, "dilation", "dilations", WIDEST_DILATION),
    _limit(_CONV, "padding", "pads", 31),
    Rule(_CONV, "padding", REFUSED, GUIDE, "Pad less, or dilate less.", _padding_past_kernel),
    Rule(_CONV, "convolution buffer", REFUSED, GUIDE, _LESS_IN_THE_BUFFER, _overflows),
    Rule(_CONV, "convolution buffer", RISKY, LOGS, _LESS_IN_THE_BUFFER, _may_overflow),
    Rule(_DECONV, "padding", REFUSED, GUIDE, "Train it without padding.", _deconvolution_padding),
    _limit(_DECONV, "dilation", "dilations", 1),
    Rule(
        _DECONV,
        "groups",
        REFUSED,
        GUIDE,
        "Train it without groups.",
        lambda context: above("groups", [context.attribute("group", 1)], 1),
    ),
    Rule(
        _DECONV,
        "kernel or stride",
        REFUSED,
        GUIDE,
        _SMALLER_LAYERS,
        lambda context: (
            _deconvolution_size("kernel", context.window.kernel)
            or _deconvolution_size("stride", context.window.strides)
            or _disabled_square(context)
        ),
    ),
    Rule(
        _DECONV,
        "output padding",
        REFUSED,
        INFERRED,
        "Train it with a kernel equal to its stride.",
        _output_padding,
    ),
    _limit(POOLS, "window", "kernel", WIDEST_POOL),
    _limit(POOLS, "stride", "strides", LONGEST_POOL_STRIDE),
    _limit(POOLS, "padding", "pads", WIDEST_POOL - 1),
    _limit(POOLS, "dilation", "dilations", 1, INFERRED),
    Rule(
        POOLS,
        "indices",
        REFUSED,
        INFERRED,
        "Export it without them.",
        lambda context: above("outputs", [len(context.node.writes)], 1),
    ),
    Rule(
        ("AveragePool",),
        "uncounted padding",
        REFUSED,
        GUIDE,
        "Set count_include_pad.",
        _leaves_padding_out,
    ),
    Rule(
        POOLS,
        "ceil_mode",
        RISKY,
        INFERRED,
        "Pad it explicitly.",
        _rounds_up,
    ),
)
