"""Nodes that only move elements about.

A chain of them is run on the elements' own numbers. Whatever its operators, what comes out shows
whether it picks channels, moves space into depth, or moves depth into space.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dlatool.networks.folding import evaluate
from dlatool.networks.graph import QUANTISERS, Graph, Node
from dlatool.networks.operators import MOVERS, moved_inputs, slices_of
from dlatool.networks.pairs import is_only_rounding
from dlatool.networks.rewrites.context import Pattern, RewriteContext, swapping
from dlatool.networks.rules.general import LONGEST_AXIS
from dlatool.networks.rules.support import judge
from dlatool.networks.rules.windows import LONGEST_STRIDE, WIDEST_KERNEL
from dlatool.tensors.placement import Array

_LONGEST_CHAIN = 24
_MAX_ELEMENTS = 1 << 26


class _Chain(NamedTuple):
    """Movers that make a node's output from tensors on the DLA, which differ in channels alone."""

    sources: list[str]
    nodes: list[Node]


def _slice_as_split(context: RewriteContext) -> str | None:
    source = context.source
    if not source or context.graph.computed(context.node.inputs[1:]):
        return None
    for axis, kept in slices_of(context.graph, context.node).items():
        if kept.step != 1 or not kept:
            return None
        source = context.crop(source, axis, kept.start, kept.stop)
    return source


def _joined_as_channels(context: RewriteContext) -> str | None:
    sources = list(filter(None, map(context.direct, context.node.inputs)))
    if len(sources) < len(context.node.inputs) or (axis := context.attribute("axis") % 4) < 2:
        return None
    swap = swapping(1, axis)
    joined = context.emit("Concat", *(context.transpose(each, swap) for each in sources), axis=1)
    return context.transpose(joined, swap)


def _chains_to(context: RewriteContext) -> Iterator[_Chain]:
    """The longest chain from one tensor, and then any longer one from several."""
    graph, nodes = context.graph, [context.node]
    from_one = from_several = None
    frontier = set(graph.computed(context.node.inputs))
    while len(nodes) <= _LONGEST_CHAIN:
        # A Q/DQ pair within the chain is passed by. One before it stays.
        if nodes[-1].op not in QUANTISERS and _can_start_from(context, frontier, nodes):
            chain = _Chain(sorted(frontier), nodes[::-1])
            if len(frontier) == 1:
                from_one, from_several = chain, None
            else:
                from_several = chain
        movers = {graph.producers[name] for name in frontier if _is_moved(graph, name)}
        if not movers:
            break
        latest = max(movers, key=graph.positions.__getitem__)
        nodes.append(latest)
        frontier = frontier - set(latest.outputs) | set(graph.computed(latest.inputs))
    return filter(None, (from_one, from_several))


def _can_start_from(context: RewriteContext, sources: set[str], nodes: list[Node]) -> bool:
    if not all(map(context.direct, sources)):
        return False
    shapes = map(context.shape, sources)
    if len({(batch, height, width) for batch, _, height, width in shapes}) > 1:
        return False
    return not context.target.is_strongly_typed or not any(
        _rounds(context.graph, name, nodes) for name in sources
    )


def _rounds(graph: Graph, source: str, chain: list[Node]) -> bool:
    """Whether a pair in it changes any value. For JetPack 7 the model must go in as it is."""
    scales = {graph.constants[each.inputs[1]].item() for each in chain if each.op in QUANTISERS}
    before = graph.producers.get(source)
    if before and before.op == "DequantizeLinear" and is_only_rounding(graph, before):
        scales.discard(graph.constants[before.inputs[1]].item())
    return bool(scales)


def _is_moved(graph: Graph, name: str) -> bool:
    node = graph.producers.get(name)
    if node is not None and node.op in QUANTISERS:
        return is_only_rounding(graph, node)
    return node is not None and _only_moves(graph, node)


def _only_moves(graph: Graph, node: Node) -> bool:
    data = moved_inputs(node)
    is_known = all(
        0 < graph.elements(name) <= _MAX_ELEMENTS and graph.shape(name)
        for name in (*data, *node.outputs)
    )
    return node.op in MOVERS and is_known and graph.computed(node.inputs) == data


def _origins(context: RewriteContext, chain: _Chain) -> Array | None:
    """For each element of a sample of the output, the number of its origin in a sample.

    Several sources are numbered as their Concat would be.
    """
    graph, shape = context.graph, _joined_shape(context, chain.sources)
    joined = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    ends = np.cumsum([context.shape(name)[1] for name in chain.sources])
    numbers = dict(zip(chain.sources, np.split(joined, ends[:-1], axis=1), strict=True))
    for node in chain.nodes:
        if node.op in QUANTISERS:
            numbers[node.output] = numbers[node.inputs[0]]
            continue
        inputs = {
            name: (numbers if name in numbers else graph.constants)[name] for name in node.reads
        }
        try:
            numbers |= zip(node.outputs, evaluate(graph, node, inputs), strict=True)
        except Exception:  # the evaluator raises anything at all for what it lacks
            return None
    origins, step = numbers[context.node.output], joined[0].size
    within = origins - np.arange(shape[0]).reshape(-1, 1, 1, 1) * step
    return (
        within[0]
        if (within == within[0]).all() and 0 <= within.min() <= within.max() < step
        else None
    )


def _joined_shape(context: RewriteContext, sources: list[str]) -> tuple[int, ...]:
    batch, _, height, width = context.shape(sources[0])
    return batch, sum(context.shape(name)[1] for name in sources), height, width


def _as_one_hot(context: RewriteContext) -> str | None:
    if (
        len(context.made) != 4
        or context.node.op == "Split"
        or not _only_moves(context.graph, context.node)
    ):
        return None
    for chain in _chains_to(context):
        if _has_a_refused_mover(context, chain) and (result := _one_hot_for(context, chain)):
            return result
        context.emitted.clear()
    return None


def _has_a_refused_mover(context: RewriteContext, chain: _Chain) -> bool:
    """A Slice without steps does not count, since a Split is cheaper."""
    graph = context.graph
    return any(
        judge(graph, node, context.target)
        for node in chain.nodes
        if node.op in MOVERS and (node.op != "Slice" or _has_steps(graph, node))
    )


def _one_hot_for(context: RewriteContext, chain: _Chain) -> str | None:
    given, made = _joined_shape(context, chain.sources), context.made
    if given[0] != made[0] or max(given[1], made[1]) > LONGEST_AXIS:
        return None
    shrinks = not np.mod(given[2:], made[2:]).any()
    grows = not np.mod(made[2:], given[2:]).any()
    if not (shrinks or grows) or (origins := _origins(context, chain)) is None:
        return None
    if len(chain.sources) == 1:
        source = context.nchw_values[chain.sources[0]]
    elif given[2:] != made[2:] or context.node.op == "Concat":
        return None
    else:
        source, origins = _join_used_channels(context, chain.sources, origins)
    return (_gathering if shrinks else _scattering)(context, source, origins)


def _join_used_channels(
    context: RewriteContext, sources: list[str], origins: Array
) -> tuple[str, Array]:
    """A Concat of the used part of each source, and the origins as numbered in that."""
    plane = origins[0].size
    used = np.unique(origins // plane)
    pieces: list[str] = []
    kept: list[int] = []
    first = 0
    for name in sources:
        stop = first + context.shape(name)[1]
        own = used[(first <= used) & (used < stop)].tolist()
        if own:
            pieces.append(
                context.crop(context.nchw_values[name], 1, own[0] - first, own[-1] + 1 - first)
            )
            kept += range(own[0], own[-1] + 1)
        first = stop
    joined = context.emit("Concat", *pieces, axis=1) if len(pieces) > 1 else pieces[0]
    return joined, np.searchsorted(kept, origins // plane) * plane + origins % plane


def _has_steps(graph: Graph, node: Node) -> bool:
    return any(kept.step != 1 for kept in slices_of(graph, node).values())


def _gathering(context: RewriteContext, source: str, origins: Array) -> str | None:
    """Each output channel takes one place of one channel, in each block of the input."""
    (channels, height, width), (count, rows, columns) = context.shape(source)[1:], origins.shape
    down, across = height // rows, width // columns
    channel, y, x = np.unravel_index(origins[:, 0, 0], (channels, height, width))
    blocks = np.add.outer(np.arange(rows) * down * width, np.arange(columns) * across)
    if y.max() >= down or x.max() >= across or (origins != origins[:, :1, :1] + blocks).any():
        return None
    if max(down, across) > LONGEST_STRIDE:
        return None
    weights = np.zeros((count, channels, down, across), np.float32)
    weights[np.arange(count), channel, y, x] = 1
    return context.conv(source, weights, strides=(down, across))


def _scattering(context: RewriteContext, source: str, origins: Array) -> str | None:
    """Each place in a block of the output takes one channel of the pixel that it grew from."""
    (channels, height, width), (count, rows, columns) = context.shape(source)[1:], origins.shape
    down, across = rows // height, columns // width
    blocks = origins.reshape(count, height, down, width, across).transpose(0, 2, 4, 1, 3)
    channel, pixels = (
        blocks[..., 0, 0] // (height * width),
        np.arange(height * width).reshape(height, width),
    )
    if (
        max(down, across) > WIDEST_KERNEL
        or (blocks != np.add.outer(channel * height * width, pixels)).any()
    ):
        return None
    weights = np.zeros((channels, count, down, across), np.float32)
    weights[(channel, *np.indices(channel.shape))] = 1
    window = {"kernel_shape": (down, across), "strides": (down, across)}
    return context.emit("ConvTranspose", source, context.constant(weights), **window)


MOVEMENT = (
    Pattern("a Split", ("Slice",), _slice_as_split),
    Pattern("a one-hot convolution, with the moves before it", MOVERS, _as_one_hot, True),
    Pattern("the same, between Transposes", ("Concat",), _joined_as_channels, is_last_resort=True),
)
