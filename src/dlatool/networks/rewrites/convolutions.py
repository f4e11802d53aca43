"""Padding, and convolutions that are beyond the DLA's limits."""

from functools import partial, reduce

import numpy as np

from dlatool.networks.graph import Graph, Node
from dlatool.networks.operators import Window, overhang_of, padding_of, setting
from dlatool.networks.rewrites.context import Pattern, RewriteContext
from dlatool.networks.rules.windows import BANKS, WIDEST_DILATION, WIDEST_KERNEL, banks_at_worst

_MAX_PARTS = 128  # as DeepLab needs, for 2,048 channels dilated by 36
# The DLA works on this many channels at once, so narrower pieces would save no time.
_CHANNELS_IN_A_PIECE = 32
_LARGEST_FP16 = 65_504
_NEVER_NEGATIVE = ("Relu", "Sigmoid", "Abs", "HardSigmoid")


def _padding_of(graph: Graph, pad: Node) -> tuple[list[int], float] | None:
    """The amounts and the value."""
    is_constant = pad.attributes.get("mode", "constant") == "constant"
    if pad.op != "Pad" or not is_constant or graph.computed(pad.inputs[1:]):
        return None
    if len(graph.shape(pad.inputs[0]) or ()) != 4:
        return None
    return padding_of(graph, pad), float(np.ravel(setting(graph, pad, "value", 2, 0))[0])


def _merged_pad(context: RewriteContext) -> str | None:
    graph, node = context.graph, context.node
    pad = graph.producers.get(node.inputs[0])
    if not pad or not (padding := _padding_of(graph, pad)) or len(node.writes) > 1:
        return None
    (amounts, value), source = padding, context.direct(pad.inputs[0])
    if not source or min(amounts) < 0 or any((*amounts[:2], *amounts[4:6])):
        return None
    attributes = {key: each for key, each in node.attributes.items() if key != "auto_pad"}
    if node.op == "MaxPool":
        before = graph.producers.get(pad.inputs[0])
        is_exact = value < -_LARGEST_FP16 or (
            value == 0 and before and before.op in _NEVER_NEGATIVE
        )
    else:
        counts_padding = context.attribute("count_include_pad") or not any(context.window.pads)
        is_exact = value == 0 and (node.op == "Conv" or counts_padding)
        attributes |= {} if node.op == "Conv" else {"count_include_pad": 1}
    pads = np.add(context.window.pads, [*amounts[2:4], *amounts[6:]])
    if not is_exact or (pads >= context.window.kernel * 2).any():
        return None
    if node.op != "Conv" and any(overhang_of(graph, node)):
        return None
    attributes.pop("ceil_mode", None)
    return context.emit(node.op, source, *node.inputs[1:], **attributes | {"pads": pads.tolist()})


def _lone_pad(context: RewriteContext) -> str | None:
    source, padding = context.source, _padding_of(context.graph, context.node)
    if not source or not padding or padding[1] != 0 or padding[0][0] or padding[0][4]:
        return None
    amounts = padding[0]
    for axis in (1, 2, 3):
        start, cut = max(0, -amounts[axis]), max(0, -amounts[4 + axis])
        if start >= (stop := context.shape(source)[axis] - cut):
            return None
        source = context.crop(source, axis, start, stop)
    _, before, top, left, _, after, bottom, right = (max(0, each) for each in amounts)
    if before or after:
        channels = context.shape(source)[1]
        weights = np.eye(before + channels + after, channels, -before, np.float32)
        source = context.conv(source, weights[..., np.newaxis, np.newaxis])
    return context.pad_with_zeros(source, (top, left, bottom, right))


def _has_constant_weights(context: RewriteContext) -> bool:
    return not context.graph.computed(context.node.inputs[1:])


def _is_padded_past_kernel(window: Window) -> bool:
    return bool((np.array(window.pads) >= window.kernel * 2).any())


def _is_within_limits(window: Window) -> bool:
    return not _is_padded_past_kernel(window) and max(window.dilations) <= WIDEST_DILATION


def _without_idle_taps(context: RewriteContext) -> str | None:
    """Drop the outer rows and columns of a kernel, where those only ever meet padding."""
    if not context.source or not _has_constant_weights(context):
        return None
    window, weights = context.window, context.graph.constants[context.node.inputs[1]]
    pads, dilations = list(window.pads), list(window.dilations)
    for at in (0, 1):
        starts = np.arange(context.made[2 + at]) * window.strides[at] - pads[at]
        places = np.add.outer(np.arange(window.kernel[at]) * dilations[at], starts)
        meets_the_map = (places >= 0) & (places < context.shape(context.source)[2 + at])
        if not (taps := np.flatnonzero(meets_the_map.any(axis=1)).tolist()):
            return None
        before = min(taps[0], pads[at] // dilations[at])
        after = min(window.kernel[at] - 1 - taps[-1], pads[2 + at] // dilations[at])
        weights = weights.take(range(before, window.kernel[at] - after), 2 + at)
        pads[at] -= before * dilations[at]
        pads[2 + at] -= after * dilations[at]
        if weights.shape[2 + at] == 1:
            dilations[at] = 1
    smaller = Window(weights.shape[2:], window.strides, tuple(dilations), tuple(pads))
    if smaller == window:
        return None
    inputs = context.source, context.constant(weights), *context.node.inputs[2:]
    return context.emit(
        "Conv", *inputs, group=context.attribute("group", 1), **smaller.as_attributes()
    )


def _tap_by_tap(context: RewriteContext) -> str | None:
    """A sum over the kernel's rows, or its columns, each on the part of the map that it meets."""
    source, node = context.source, context.node
    if not source or not _has_constant_weights(context):
        return None
    window, weights = context.window, context.graph.constants[node.inputs[1]]
    axes = [at for at in (0, 1) if window.reach(at) > window.kernel[at]]
    if not axes or _is_within_limits(window):
        return None
    at = max(axes, key=window.dilations.__getitem__)
    length, made = context.shape(source)[2 + at], context.made[2 + at]
    attributes = _without_axis(window, at).as_attributes() | {
        "group": context.attribute("group", 1)
    }
    stride, terms = window.strides[at], []
    for tap in range(window.kernel[at]):
        offset = tap * window.dilations[at] - window.pads[at]
        start, stop = max(0, -(offset // stride)), min(made, (length - 1 - offset) // stride + 1)
        if start >= stop:
            continue
        part = context.crop(
            source, 2 + at, start * stride + offset, (stop - 1) * stride + offset + 1
        )
        term = context.conv(part, weights.take([tap], 2 + at), **attributes)
        pads = (start, 0, made - stop, 0) if at == 0 else (0, start, 0, made - stop)
        if not (placed := context.pad_with_zeros(term, pads)):
            return None
        terms.append(placed)
    if not terms:
        return None
    total = reduce(partial(context.emit, "Add"), terms)
    bias = context.graph.constants.get(node.input(2))
    return total if bias is None else context.scale(total, 1, bias)


def _without_axis(window: Window, at: int) -> Window:
    """The window of one row of the kernel, or of one column."""
    kernel, dilations, pads = list(window.kernel), list(window.dilations), list(window.pads)
    kernel[at] = dilations[at] = 1
    pads[at] = pads[2 + at] = 0
    return Window(tuple(kernel), window.strides, tuple(dilations), tuple(pads))


def _padded_apart(context: RewriteContext) -> str | None:
    if not context.source or not _has_constant_weights(context):
        return None
    window = context.window
    if not _is_padded_past_kernel(window) or max(window.dilations) > WIDEST_DILATION:
        return None
    padded = context.pad_with_zeros(context.source, window.pads)
    attributes = window._replace(pads=(0,) * 4).as_attributes()
    group = context.attribute("group", 1)
    return padded and context.emit(
        "Conv", padded, *context.node.inputs[1:], group=group, **attributes
    )


def _in_tiles(context: RewriteContext) -> str | None:
    """A kernel as large as its map, such as a Gemm's, is a sum over pieces of the map."""
    source, node = context.source, context.node
    if not source or not _has_constant_weights(context):
        return None
    kernel = context.window.kernel
    if (
        kernel != context.shape(source)[2:]
        or any(context.window.pads)
        or max(kernel) <= WIDEST_KERNEL
    ):
        return None
    axis, count = 2 + kernel.index(max(kernel)), -(-max(kernel) // WIDEST_KERNEL)
    pieces = np.array_split(context.graph.constants[node.inputs[1]], count, axis)
    tiles = context.split(source, axis, [each.shape[axis] for each in pieces])
    results: list[str] = []
    for tile, weights in zip(tiles, pieces, strict=True):
        inputs = tile, context.constant(weights), *(() if results else node.inputs[2:])
        attributes = {"kernel_shape": weights.shape[2:], "group": context.attribute("group", 1)}
        results.append(context.emit("Conv", *inputs, **attributes))
    return reduce(partial(context.emit, "Add"), results)


def _in_parts(context: RewriteContext) -> str | None:
    """Each part takes some input channels. Their results are added, or with groups joined."""
    source, node = context.source, context.node
    if not source or not _has_constant_weights(context):
        return None
    window, (_, channels, _, width) = context.window, context.shape(source)
    if not _is_within_limits(window):
        return None
    groups = context.attribute("group", 1)
    units, unit = (groups, channels // groups) if groups > 1 else (channels, 1)

    def fits(count: int) -> bool:
        most = -(-units // count)
        return banks_at_worst(most * unit, width, window, most if groups > 1 else 1) <= BANKS

    # A group that overflows even alone is divided in its turn.
    count = next(filter(fits, range(1, min(units, _MAX_PARTS) + 1)), groups)
    if not 1 < count <= _MAX_PARTS:
        return None
    shares = np.array_split(np.arange(units), count)
    parts = context.split(source, 1, [len(share) * unit for share in shares])
    weights, bias = (context.graph.constants.get(node.input(at)) for at in (1, 2))
    assert weights is not None
    results: list[str] = []
    for part, share in zip(parts, shares, strict=True):
        first, stop, kernels = share[0], share[-1] + 1, len(weights) // groups
        own = slice(first * kernels, stop * kernels) if groups > 1 else slice(None)
        inputs = [weights[own] if groups > 1 else weights[:, first:stop]]
        inputs += [bias[own]] if bias is not None and (groups > 1 or not results) else []
        attributes = window.as_attributes() | {"group": len(share) if groups > 1 else 1}
        results.append(context.emit("Conv", part, *map(context.constant, inputs), **attributes))
    if groups > 1:
        return context.emit("Concat", *results, axis=1)
    return reduce(partial(context.emit, "Add"), results)


def _plain_deconvolution(context: RewriteContext) -> str | None:
    """Groups, dilation and output padding become zeros in the kernel. Padding is cropped after."""
    source, node = context.source, context.node
    if not source or not _has_constant_weights(context):
        return None
    window, groups, weights = (
        context.window,
        context.attribute("group", 1),
        context.graph.constants[node.inputs[1]],
    )
    given, made = context.shape(source), context.made
    # As far as the kernel must reach for the last input to cover the last output.
    needed = [
        window.pads[at] + made[2 + at] - (given[2 + at] - 1) * window.strides[at] for at in (0, 1)
    ]
    kernel = tuple(max(needed[at], window.reach(at)) for at in (0, 1))
    is_plain = kernel == window.kernel and groups == 1 and not any(window.pads)
    if is_plain or max(kernel) > WIDEST_KERNEL:
        return None
    dense = np.zeros((given[1], made[1], *kernel), weights.dtype)
    taps = [slice(0, window.reach(at), window.dilations[at]) for at in (0, 1)]
    rows, columns = given[1] // groups, made[1] // groups
    for group in range(groups):
        own = slice(group * rows, (group + 1) * rows)
        dense[own, group * columns : (group + 1) * columns, taps[0], taps[1]] = weights[own]
    inputs = source, context.constant(dense), *node.inputs[2:]
    source = context.emit("ConvTranspose", *inputs, kernel_shape=kernel, strides=window.strides)
    for at in (0, 1):
        source = context.crop(source, 2 + at, window.pads[at], window.pads[at] + made[2 + at])
    return source


def _deconvolution_in_pieces(context: RewriteContext) -> str | None:
    """Each piece takes a few of the groups, so that fewer zeros fill its kernel."""
    source, node = context.source, context.node
    if not source or not _has_constant_weights(context):
        return None
    groups, channels = context.attribute("group", 1), context.shape(source)[1]
    rows, columns = channels // groups, context.made[1] // groups
    in_a_piece = max(1, _CHANNELS_IN_A_PIECE // rows)
    starts = range(0, groups, in_a_piece)
    if not 1 < len(starts) <= _MAX_PARTS:
        return None
    counts = [min(in_a_piece, groups - start) for start in starts]
    pieces = context.split(source, 1, [count * rows for count in counts])
    weights, bias = (
        context.graph.constants[node.inputs[1]],
        context.graph.constants.get(node.input(2)),
    )
    results = []
    for piece, start, count in zip(pieces, starts, counts, strict=True):
        constants = [weights[start * rows : (start + count) * rows]]
        if bias is not None:
            constants.append(bias[start * columns : (start + count) * columns])
        attributes = node.attributes | {"group": count}
        results.append(
            context.emit(node.op, piece, *map(context.constant, constants), **attributes)
        )
    return context.emit("Concat", *results, axis=1)


CONVOLUTIONS = (
    Pattern("merged with the Pad before it", ("Conv", "MaxPool", "AveragePool"), _merged_pad, True),
    Pattern("a Conv that pads", ("Pad",), _lone_pad),
    Pattern("a kernel without the taps that meet only padding", ("Conv",), _without_idle_taps),
    Pattern("several, over pieces of the map", ("Conv",), _in_tiles),
    Pattern("padded by a Conv before it", ("Conv",), _padded_apart),
    Pattern("a sum over the taps of its kernel", ("Conv",), _tap_by_tap),
    Pattern("several, over fewer input channels", ("Conv",), _in_parts),
    Pattern("a plain one, and cropped", ("ConvTranspose",), _plain_deconvolution),
    Pattern("several, over fewer groups", ("ConvTranspose",), _deconvolution_in_pieces),
)
