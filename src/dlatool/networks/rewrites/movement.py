"""Rewrites nodes that only move elements about.

A chain of them is run on the elements' own numbers. Whatever its operators, what comes out shows
whether it picks channels, moves space into depth, or moves depth into space.
"""

from collections import ChainMap
from typing import NamedTuple

import numpy as np

from dlatool.networks.folding import evaluate
from dlatool.networks.graph import QUANTISERS, Graph, Node, Shape
from dlatool.networks.operators import MOVERS, moved_inputs, slices_of
from dlatool.networks.pairs import is_only_rounding
from dlatool.networks.rewrites.context import Pattern, RewriteContext
from dlatool.networks.rules.general import MAX_AXIS_LENGTH
from dlatool.networks.rules.support import check_support
from dlatool.networks.rules.windows import MAX_KERNEL, MAX_STRIDE
from dlatool.tensors.placement import Array

_MAX_CHAIN_LENGTH = 24
_MAX_ELEMENTS = 1 << 26


class _Chain(NamedTuple):
    """Movers that make a node's output from tensors on the DLA, which differ in channels alone."""

    sources: list[str]
    nodes: list[Node]


def _slice_as_split(context: RewriteContext) -> str | None:
    source = context.source
    if not source or not context.has_constant_parameters:
        return None
    for axis, kept in slices_of(context.graph, context.node).items():
        if kept.step != 1 or not kept:
            return None
        source = context.crop(source, axis, kept.start, kept.stop)
    return source


def _join_as_channels(context: RewriteContext) -> str | None:
    sources = list(filter(None, map(context.direct, context.node.inputs)))
    axis = context.attribute("axis") % 4
    if len(sources) < len(context.node.inputs) or axis < 2:
        return None
    swapped = [context.swap_with_channels(source, axis) for source in sources]
    return context.swap_with_channels(context.emit("Concat", *swapped, axis=1), axis)


def _as_one_hot(context: RewriteContext) -> str | None:
    """Replace the chain of movers that ends in this node with one convolution."""
    node = context.node
    if len(context.output_shape) != 4 or node.op == "Split" or not _only_moves(context.graph, node):
        return None
    for chain in _find_chains(context):
        if _has_a_refused_mover(context, chain):
            result = _one_hot_for(context, chain)
            if result:
                return result
        context.emitted.clear()
    return None


def _find_chains(context: RewriteContext) -> list[_Chain]:
    """Find the longest chain from one tensor, and then any longer chain from several."""
    graph = context.graph
    nodes = [context.node]  # from last to first
    frontier = set(graph.computed(context.node.inputs))
    from_one = None
    from_several = None
    while len(nodes) <= _MAX_CHAIN_LENGTH:
        # A Q/DQ pair within the chain is dropped. A pair before the chain stays.
        if nodes[-1].op not in QUANTISERS and _can_start_from(context, frontier, nodes):
            chain = _Chain(sorted(frontier), nodes[::-1])
            if len(frontier) == 1:
                from_one = chain
                from_several = None
            else:
                from_several = chain
        movers = {graph.producers[name] for name in frontier if _is_moved(graph, name)}
        if not movers:
            break
        latest = max(movers, key=graph.positions.__getitem__)
        nodes.append(latest)
        frontier.difference_update(latest.outputs)
        frontier.update(graph.computed(latest.inputs))
    return list(filter(None, (from_one, from_several)))


def _can_start_from(context: RewriteContext, sources: set[str], nodes: list[Node]) -> bool:
    if not all(map(context.direct, sources)):
        return False
    shapes = map(context.shape, sources)
    if len({(batch, height, width) for batch, _, height, width in shapes}) > 1:
        return False
    if context.target.is_strongly_typed:
        # Such a target must round wherever the model does.
        return not any(_chain_rounds(context.graph, name, nodes) for name in sources)
    return True


def _chain_rounds(graph: Graph, source: str, chain: list[Node]) -> bool:
    """Whether a Q/DQ pair in the chain changes any value that comes from this source."""
    scales = {graph.constants[node.inputs[1]].item() for node in chain if node.op in QUANTISERS}
    producer = graph.producers.get(source)
    if producer and producer.op == "DequantizeLinear" and is_only_rounding(graph, producer):
        scales.discard(graph.constants[producer.inputs[1]].item())
    return bool(scales)


def _is_moved(graph: Graph, name: str) -> bool:
    """Whether the tensor comes from a node that can be part of a chain."""
    node = graph.producers.get(name)
    if node is None:
        return False
    if node.op in QUANTISERS:
        return is_only_rounding(graph, node)
    return _only_moves(graph, node)


def _only_moves(graph: Graph, node: Node) -> bool:
    """Whether the node is a mover with constant parameters, on tensors small enough to number."""
    data = moved_inputs(node)
    if node.op not in MOVERS or graph.computed(node.inputs) != data:
        return False
    return all(
        graph.shape(name) and 0 < graph.elements(name) <= _MAX_ELEMENTS
        for name in (*data, *node.outputs)
    )


def _has_a_refused_mover(context: RewriteContext, chain: _Chain) -> bool:
    graph = context.graph
    for node in chain.nodes:
        # A Slice without steps is cheaper as a Split.
        if node.op not in MOVERS or (node.op == "Slice" and not _has_steps(graph, node)):
            continue
        if check_support(graph, node, context.target):
            return True
    return False


def _has_steps(graph: Graph, node: Node) -> bool:
    return any(kept.step != 1 for kept in slices_of(graph, node).values())


def _one_hot_for(context: RewriteContext, chain: _Chain) -> str | None:
    before = _joined_shape(context, chain.sources)
    after = context.output_shape
    if before[0] != after[0] or max(before[1], after[1]) > MAX_AXIS_LENGTH:
        return None
    shrinks = not np.mod(before[2:], after[2:]).any()
    grows = not np.mod(after[2:], before[2:]).any()
    if not shrinks and not grows:
        return None
    origins = _trace_origins(context, chain)
    if origins is None:
        return None
    if len(chain.sources) == 1:
        source = context.nchw_values[chain.sources[0]]
    elif before[2:] != after[2:] or context.node.op == "Concat":
        return None
    else:
        source, origins = _join_used_channels(context, chain.sources, origins)
    if shrinks:
        return _gather(context, source, origins)
    return _scatter(context, source, origins)


def _joined_shape(context: RewriteContext, sources: list[str]) -> Shape:
    batch, _, height, width = context.shape(sources[0])
    channels = sum(context.shape(name)[1] for name in sources)
    return batch, channels, height, width


def _trace_origins(context: RewriteContext, chain: _Chain) -> Array | None:
    """Find, for each element of an output sample, the number of its origin in an input sample.

    Several sources are numbered as their Concat would be. None if the chain mixes samples.
    """
    graph = context.graph
    shape = _joined_shape(context, chain.sources)
    joined = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    ends = np.cumsum([context.shape(name)[1] for name in chain.sources])
    numbers = dict(zip(chain.sources, np.split(joined, ends[:-1], axis=1), strict=True))
    known = ChainMap(numbers, graph.constants)
    for node in chain.nodes:
        if node.op in QUANTISERS:
            numbers[node.output] = numbers[node.inputs[0]]
            continue
        inputs = {name: known[name] for name in node.reads}
        try:
            numbers.update(zip(node.outputs, evaluate(graph, node, inputs), strict=True))
        except Exception:  # the evaluator raises anything at all for what it lacks
            return None
    sample_size = joined[0].size
    sample_starts = np.arange(shape[0]).reshape(-1, 1, 1, 1) * sample_size
    origins = numbers[context.node.output] - sample_starts
    is_same_for_all = (origins == origins[0]).all()
    if not is_same_for_all or origins.min() < 0 or origins.max() >= sample_size:
        return None
    return np.asarray(origins[0])


def _join_used_channels(
    context: RewriteContext, sources: list[str], origins: Array
) -> tuple[str, Array]:
    """Concatenate the used part of each source, and number the origins in the result."""
    plane = origins[0].size
    used = np.unique(origins // plane)
    pieces: list[str] = []
    kept: list[int] = []
    offset = 0
    for name in sources:
        channels = context.shape(name)[1]
        used_here = used[(offset <= used) & (used < offset + channels)].tolist()
        if used_here:
            start = used_here[0]
            stop = used_here[-1] + 1
            pieces.append(context.crop(context.nchw_values[name], 1, start - offset, stop - offset))
            kept += range(start, stop)
        offset += channels
    renumbered = np.searchsorted(kept, origins // plane) * plane + origins % plane
    if len(pieces) == 1:
        return pieces[0], renumbered
    return context.emit("Concat", *pieces, axis=1), renumbered


def _gather(context: RewriteContext, source: str, origins: Array) -> str | None:
    """Emit a Conv in which each filter takes one place of one channel, in each input block."""
    _, channels, height, width = context.shape(source)
    filters, rows, columns = origins.shape
    down = height // rows
    across = width // columns
    channel, y, x = np.unravel_index(origins[:, 0, 0], (channels, height, width))
    block_starts = np.add.outer(np.arange(rows) * down * width, np.arange(columns) * across)
    is_within_block = y.max() < down and x.max() < across
    if not is_within_block or (origins != origins[:, :1, :1] + block_starts).any():
        return None
    if max(down, across) > MAX_STRIDE:
        return None
    weights = np.zeros((filters, channels, down, across), np.float32)
    weights[np.arange(filters), channel, y, x] = 1
    return context.conv(source, weights, strides=(down, across))


def _scatter(context: RewriteContext, source: str, origins: Array) -> str | None:
    """Emit a ConvTranspose in which each place of an output block takes one input channel."""
    _, channels, height, width = context.shape(source)
    filters, rows, columns = origins.shape
    down = rows // height
    across = columns // width
    if max(down, across) > MAX_KERNEL:
        return None
    plane = height * width
    blocks = origins.reshape(filters, height, down, width, across).transpose(0, 2, 4, 1, 3)
    channel = blocks[..., 0, 0] // plane
    pixels = np.arange(plane).reshape(height, width)
    if (blocks != np.add.outer(channel * plane, pixels)).any():
        return None
    weights = np.zeros((channels, filters, down, across), np.float32)
    weights[(channel, *np.indices(channel.shape))] = 1
    block = (down, across)
    return context.emit(
        "ConvTranspose", source, context.constant(weights), kernel_shape=block, strides=block
    )


MOVEMENT_PATTERNS = (
    Pattern(ops=("Slice",), name="a Split", when="Every step is 1.", apply=_slice_as_split),
    Pattern(
        ops=MOVERS,
        name="one convolution that moves the elements",
        when="It is in a chain of moves that picks or shuffles channels, or moves space to depth "
        "or back, as YOLO's Focus does. The weights are one-hot, and are merged into the next Conv "
        "where that adds no work.",
        apply=_as_one_hot,
        merges=True,
    ),
    Pattern(
        ops=("Concat",),
        name="a Concat of channels, between Transposes",
        when="It joins along rows or columns.",
        apply=_join_as_channels,
        is_last_resort=True,
    ),
)
