"""Padding, and convolutions that are beyond the DLA's limits."""

from functools import partial, reduce

import numpy as np

from dlatool.networks.graph import Graph, Node
from dlatool.networks.operators import Window, overhang_of, padding_of, setting
from dlatool.networks.rewrites.site import Pattern, RewriteContext
from dlatool.networks.rules.windows import BANKS, WIDEST_DILATION, WIDEST_KERNEL, banks_at_worst

_MOST_PARTS = 128  # as DeepLab needs, for 2,048 channels dilated by 36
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


def _merged_pad(site: RewriteContext) -> str | None:
    graph, node = site.graph, site.node
    pad = graph.producers.get(node.inputs[0])
    if not pad or not (padding := _padding_of(graph, pad)) or len(node.writes) > 1:
        return None
    (amounts, value), source = padding, site.direct(pad.inputs[0])
    if not source or min(amounts) < 0 or any((*amounts[:2], *amounts[4:6])):
        return None
    attributes = {key: each for key, each in node.attributes.items() if key != "auto_pad"}
    if node.op == "MaxPool":
        before = graph.producers.get(pad.inputs[0])
        is_exact = value < -_LARGEST_FP16 or (
            value == 0 and before and before.op in _NEVER_NEGATIVE
        )
    else:
        counts_padding = site.attribute("count_include_pad") or not any(site.window.pads)
        is_exact = value == 0 and (node.op == "Conv" or counts_padding)
        attributes |= {} if node.op == "Conv" else {"count_include_pad": 1}
    pads = np.add(site.window.pads, [*amounts[2:4], *amounts[6:]])
    if not is_exact or (pads >= site.window.kernel * 2).any():
        return None
    if node.op != "Conv" and any(overhang_of(graph, node)):
        return None
    attributes.pop("ceil_mode", None)
    return site.emit(node.op, source, *node.inputs[1:], **attributes | {"pads": pads.tolist()})


def _lone_pad(site: RewriteContext) -> str | None:
    source, padding = site.source, _padding_of(site.graph, site.node)
    if not source or not padding or padding[1] != 0 or padding[0][0] or padding[0][4]:
        return None
    amounts = padding[0]
    for axis in (1, 2, 3):
        start, cut = max(0, -amounts[axis]), max(0, -amounts[4 + axis])
        if start >= (stop := site.shape(source)[axis] - cut):
            return None
        source = site.crop(source, axis, start, stop)
    _, before, top, left, _, after, bottom, right = (max(0, each) for each in amounts)
    if before or after:
        channels = site.shape(source)[1]
        weights = np.eye(before + channels + after, channels, -before, np.float32)
        source = site.conv(source, weights[..., np.newaxis, np.newaxis])
    return site.pad_with_zeros(source, (top, left, bottom, right))


def _has_constant_weights(site: RewriteContext) -> bool:
    return not site.graph.computed(site.node.inputs[1:])


def _is_padded_past_kernel(window: Window) -> bool:
    return bool((np.array(window.pads) >= window.kernel * 2).any())


def _is_within_limits(window: Window) -> bool:
    return not _is_padded_past_kernel(window) and max(window.dilations) <= WIDEST_DILATION


def _without_idle_taps(site: RewriteContext) -> str | None:
    """Drop the outer rows and columns of a kernel, where those only ever meet padding."""
    if not site.source or not _has_constant_weights(site):
        return None
    window, weights = site.window, site.graph.constants[site.node.inputs[1]]
    pads, dilations = list(window.pads), list(window.dilations)
    for at in (0, 1):
        starts = np.arange(site.made[2 + at]) * window.strides[at] - pads[at]
        places = np.add.outer(np.arange(window.kernel[at]) * dilations[at], starts)
        meets_the_map = (places >= 0) & (places < site.shape(site.source)[2 + at])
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
    inputs = site.source, site.constant(weights), *site.node.inputs[2:]
    return site.emit("Conv", *inputs, group=site.attribute("group", 1), **smaller.as_attributes())


def _tap_by_tap(site: RewriteContext) -> str | None:
    """A sum over the kernel's rows, or its columns, each on the part of the map that it meets."""
    source, node = site.source, site.node
    if not source or not _has_constant_weights(site):
        return None
    window, weights = site.window, site.graph.constants[node.inputs[1]]
    axes = [at for at in (0, 1) if window.reach(at) > window.kernel[at]]
    if not axes or _is_within_limits(window):
        return None
    at = max(axes, key=window.dilations.__getitem__)
    length, made = site.shape(source)[2 + at], site.made[2 + at]
    attributes = _without_axis(window, at).as_attributes() | {"group": site.attribute("group", 1)}
    stride, terms = window.strides[at], []
    for tap in range(window.kernel[at]):
        offset = tap * window.dilations[at] - window.pads[at]
        start, stop = max(0, -(offset // stride)), min(made, (length - 1 - offset) // stride + 1)
        if start >= stop:
            continue
        part = site.crop(source, 2 + at, start * stride + offset, (stop - 1) * stride + offset + 1)
        term = site.conv(part, weights.take([tap], 2 + at), **attributes)
        pads = (start, 0, made - stop, 0) if at == 0 else (0, start, 0, made - stop)
        if not (placed := site.pad_with_zeros(term, pads)):
            return None
        terms.append(placed)
    if not terms:
        return None
    total = reduce(partial(site.emit, "Add"), terms)
    bias = site.graph.constants.get(node.input(2))
    return total if bias is None else site.scale(total, 1, bias)


def _without_axis(window: Window, at: int) -> Window:
    """The window of one row of the kernel, or of one column."""
    kernel, dilations, pads = list(window.kernel), list(window.dilations), list(window.pads)
    kernel[at] = dilations[at] = 1
    pads[at] = pads[2 + at] = 0
    return Window(tuple(kernel), window.strides, tuple(dilations), tuple(pads))


def _padded_apart(site: RewriteContext) -> str | None:
    if not site.source or not _has_constant_weights(site):
        return None
    window = site.window
    if not _is_padded_past_kernel(window) or max(window.dilations) > WIDEST_DILATION:
        return None
    padded = site.pad_with_zeros(site.source, window.pads)
    attributes = window._replace(pads=(0,) * 4).as_attributes()
    group = site.attribute("group", 1)
    return padded and site.emit("Conv", padded, *site.node.inputs[1:], group=group, **attributes)


def _in_tiles(site: RewriteContext) -> str | None:
    """A kernel as large as its map, such as a Gemm's, is a sum over pieces of the map."""
    source, node = site.source, site.node
    if not source or not _has_constant_weights(site):
        return None
    kernel = site.window.kernel
    if kernel != site.shape(source)[2:] or any(site.window.pads) or max(kernel) <= WIDEST_KERNEL:
        return None
    axis, count = 2 + kernel.index(max(kernel)), -(-max(kernel) // WIDEST_KERNEL)
    pieces = np.array_split(site.graph.constants[node.inputs[1]], count, axis)
    tiles = site.split(source, axis, [each.shape[axis] for each in pieces])
    results: list[str] = []
    for tile, weights in zip(tiles, pieces, strict=True):
        inputs = tile, site.constant(weights), *(() if results else node.inputs[2:])
        attributes = {"kernel_shape": weights.shape[2:], "group": site.attribute("group", 1)}
        results.append(site.emit("Conv", *inputs, **attributes))
    return reduce(partial(site.emit, "Add"), results)


def _in_parts(site: RewriteContext) -> str | None:
    """Each part takes some input channels. Their results are added, or with groups joined."""
    source, node = site.source, site.node
    if not source or not _has_constant_weights(site):
        return None
    window, (_, channels, _, width) = site.window, site.shape(source)
    if not _is_within_limits(window):
        return None
    groups = site.attribute("group", 1)
    units, unit = (groups, channels // groups) if groups > 1 else (channels, 1)

    def fits(count: int) -> bool:
        most = -(-units // count)
        return banks_at_worst(most * unit, width, window, most if groups > 1 else 1) <= BANKS

    # A group that overflows even alone is divided in its turn.
    count = next(filter(fits, range(1, min(units, _MOST_PARTS) + 1)), groups)
    if not 1 < count <= _MOST_PARTS:
        return None
    shares = np.array_split(np.arange(units), count)
    parts = site.split(source, 1, [len(share) * unit for share in shares])
    weights, bias = (site.graph.constants.get(node.input(at)) for at in (1, 2))
    assert weights is not None
    results: list[str] = []
    for part, share in zip(parts, shares, strict=True):
        first, stop, kernels = share[0], share[-1] + 1, len(weights) // groups
        own = slice(first * kernels, stop * kernels) if groups > 1 else slice(None)
        inputs = [weights[own] if groups > 1 else weights[:, first:stop]]
        inputs += [bias[own]] if bias is not None and (groups > 1 or not results) else []
        attributes = window.as_attributes() | {"group": len(share) if groups > 1 else 1}
        results.append(site.emit("Conv", part, *map(site.constant, inputs), **attributes))
    if groups > 1:
        return site.emit("Concat", *results, axis=1)
    return reduce(partial(site.emit, "Add"), results)


def _plain_deconvolution(site: RewriteContext) -> str | None:
    """Groups, dilation and output padding become zeros in the kernel. Padding is cropped after."""
    source, node = site.source, site.node
    if not source or not _has_constant_weights(site):
        return None
    window, groups, weights = (
        site.window,
        site.attribute("group", 1),
        site.graph.constants[node.inputs[1]],
    )
    given, made = site.shape(source), site.made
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
    inputs = source, site.constant(dense), *node.inputs[2:]
    source = site.emit("ConvTranspose", *inputs, kernel_shape=kernel, strides=window.strides)
    for at in (0, 1):
        source = site.crop(source, 2 + at, window.pads[at], window.pads[at] + made[2 + at])
    return source


def _deconvolution_in_pieces(site: RewriteContext) -> str | None:
    """Each piece takes a few of the groups, so that fewer zeros fill its kernel."""
    source, node = site.source, site.node
    if not source or not _has_constant_weights(site):
        return None
    groups, channels = site.attribute("group", 1), site.shape(source)[1]
    rows, columns = channels // groups, site.made[1] // groups
    in_a_piece = max(1, _CHANNELS_IN_A_PIECE // rows)
    starts = range(0, groups, in_a_piece)
    if not 1 < len(starts) <= _MOST_PARTS:
        return None
    counts = [min(in_a_piece, groups - start) for start in starts]
    pieces = site.split(source, 1, [count * rows for count in counts])
    weights, bias = site.graph.constants[node.inputs[1]], site.graph.constants.get(node.input(2))
    results = []
    for piece, start, count in zip(pieces, starts, counts, strict=True):
        constants = [weights[start * rows : (start + count) * rows]]
        if bias is not None:
            constants.append(bias[start * columns : (start + count) * columns])
        attributes = node.attributes | {"group": count}
        results.append(site.emit(node.op, piece, *map(site.constant, constants), **attributes))
    return site.emit("Concat", *results, axis=1)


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
