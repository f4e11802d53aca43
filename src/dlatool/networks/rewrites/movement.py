"""Nodes that only move elements about.

A chain of them is run on the elements' own numbers. Whatever its operators, what comes out shows
whether it picks channels, moves space into depth, or moves depth into space.
"""

import numpy as np

from dlatool.networks.folding import evaluate
from dlatool.networks.graph import QUANTISERS, Graph, Node
from dlatool.networks.operators import RESHAPES, slices_of
from dlatool.networks.pairs import is_only_rounding
from dlatool.networks.rewrites.site import Pattern, Site, swapping
from dlatool.networks.rules.general import LONGEST_AXIS
from dlatool.networks.rules.judging import judge
from dlatool.networks.rules.windows import LONGEST_STRIDE, WIDEST_KERNEL
from dlatool.tensors.placement import Array

MOVERS = (
    *RESHAPES,
    *("Transpose", "Gather", "Slice", "Split", "Concat", "Tile", "Expand", "Identity"),
    *("SpaceToDepth", "DepthToSpace"),
)
_LONGEST_CHAIN = 24
_MOST_ELEMENTS = 1 << 26


def _slice_as_split(site: Site) -> str | None:
    source = site.source
    if not source or site.graph.computed(site.node.inputs[1:]):
        return None
    for axis, kept in slices_of(site.graph, site.node).items():
        if kept.step != 1 or not kept:
            return None
        source = site.crop(source, axis, kept.start, kept.stop)
    return source


def _joined_as_channels(site: Site) -> str | None:
    sources = list(filter(None, map(site.direct, site.node.inputs)))
    if len(sources) < len(site.node.inputs) or (axis := site.attribute("axis") % 4) < 2:
        return None
    swap = swapping(1, axis)
    joined = site.emit("Concat", *(site.transpose(each, swap) for each in sources), axis=1)
    return site.transpose(joined, swap)


def _chain_to(site: Site) -> tuple[str, list[Node]] | None:
    """The furthest one tensor on the DLA from which movers alone make the node's output."""
    graph, chain, found = site.graph, [site.node], None
    frontier = set(graph.computed(site.node.inputs))
    while len(chain) <= _LONGEST_CHAIN:
        # A Q/DQ pair within the chain is passed by. One before it stays.
        if len(frontier) == 1 and chain[-1].op not in QUANTISERS:
            (source,) = frontier
            if site.direct(source) and (
                site.target.jetpack < 7 or not _rounds(graph, source, chain)
            ):
                found = source, chain[::-1]
        movers = {graph.producers[name] for name in frontier if _is_moved(graph, name)}
        if not movers:
            break
        latest = max(movers, key=graph.positions.__getitem__)
        chain.append(latest)
        frontier = frontier - set(latest.outputs) | set(graph.computed(latest.inputs))
    return found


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
    data = node.inputs if node.op == "Concat" else node.inputs[:1]
    is_known = all(
        0 < graph.elements(name) <= _MOST_ELEMENTS and graph.shape(name)
        for name in (*data, *node.outputs)
    )
    return node.op in MOVERS and is_known and graph.computed(node.inputs) == list(data)


def _origins(site: Site, source: str, chain: list[Node]) -> Array | None:
    """For each element of a sample of the output, the number of its origin in a sample."""
    graph, shape = site.graph, site.shape(source)
    numbers = {source: np.arange(graph.elements(source), dtype=np.int32).reshape(shape)}
    for node in chain:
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
    origins, step = numbers[site.node.output], graph.elements(source) // shape[0]
    within = origins - np.arange(shape[0]).reshape(-1, 1, 1, 1) * step
    return (
        within[0]
        if (within == within[0]).all() and 0 <= within.min() <= within.max() < step
        else None
    )


def _as_one_hot(site: Site) -> str | None:
    graph, made = site.graph, site.made
    if len(made) != 4 or site.node.op == "Split" or not _only_moves(graph, site.node):
        return None
    if not (found := _chain_to(site)) or not any(
        judge(graph, each, site.target)
        for each in found[1]
        if each.op in MOVERS and (each.op != "Slice" or _has_steps(graph, each))
    ):
        return None
    source, given = site.direct(found[0]), site.shape(found[0])
    sides = list(zip(given[2:], made[2:], strict=True))
    shrinks, grows = all(a % b == 0 for a, b in sides), all(b % a == 0 for a, b in sides)
    if (
        not source
        or given[0] != made[0]
        or max(given[1], made[1]) > LONGEST_AXIS
        or not (shrinks or grows)
    ):
        return None
    if (origins := _origins(site, *found)) is None:
        return None
    return (_gathering if shrinks else _scattering)(site, source, origins)


def _has_steps(graph: Graph, node: Node) -> bool:
    return any(kept.step != 1 for kept in slices_of(graph, node).values())


def _gathering(site: Site, source: str, origins: Array) -> str | None:
    """Each output channel takes one place of one channel, in each block of the input."""
    (channels, height, width), (count, rows, columns) = site.shape(source)[1:], origins.shape
    down, across = height // rows, width // columns
    channel, y, x = np.unravel_index(origins[:, 0, 0], (channels, height, width))
    blocks = np.add.outer(np.arange(rows) * down * width, np.arange(columns) * across)
    if y.max() >= down or x.max() >= across or (origins != origins[:, :1, :1] + blocks).any():
        return None
    if max(down, across) > LONGEST_STRIDE:
        return None
    weights = np.zeros((count, channels, down, across), np.float32)
    weights[np.arange(count), channel, y, x] = 1
    return site.conv(source, weights, strides=(down, across))


def _scattering(site: Site, source: str, origins: Array) -> str | None:
    """Each place in a block of the output takes one channel of the pixel that it grew from."""
    (channels, height, width), (count, rows, columns) = site.shape(source)[1:], origins.shape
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
    return site.emit("ConvTranspose", source, site.constant(weights), **window)


MOVEMENT = (
    Pattern("a Split", ("Slice",), _slice_as_split),
    Pattern("a one-hot convolution, with the moves before it", MOVERS, _as_one_hot, True),
    Pattern("the same, between Transposes", ("Concat",), _joined_as_channels, is_last_resort=True),
)
