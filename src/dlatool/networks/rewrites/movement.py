"""Nodes that only move elements about.

A chain of them is run on the elements' own numbers. Whatever its operators, what comes out shows
whether it picks channels, moves space into depth, or moves depth into space.
"""

import numpy as np
from onnx import helper

from dlatool.networks.folding import evaluate
from dlatool.networks.graph import Graph, Node, Shape
from dlatool.networks.operators import RESHAPES, slices_of
from dlatool.networks.rewrites.site import Pattern, Site
from dlatool.networks.rules.general import LONGEST_AXIS
from dlatool.networks.rules.judging import judge
from dlatool.networks.rules.windows import LONGEST_STRIDE, WIDEST_KERNEL
from dlatool.tensors.placement import Array

MOVERS = (
    *RESHAPES,
    *("Transpose", "Gather", "Slice", "Split", "Concat", "Tile", "Expand", "Identity"),
    *("SpaceToDepth", "DepthToSpace"),
)
_ABOUT_SIZES = ("axes", "keep_aspect_ratio_policy")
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


def _resize(site: Site) -> str | None:
    source, node, graph = site.source, site.node, site.graph
    if not source or graph.opset < 11 or graph.computed(node.inputs[1:]):
        return None
    given, mode = site.shape(source), site.attribute("mode", "nearest")
    factors = np.divide(site.made, given)
    if (factors % 1).any() or (factors[:2] != 1).any():
        return None
    # Opset 11 wants the region of interest, even where it is unused.
    inputs = source, site.constant([], "float32"), site.constant(factors, "float32")
    if mode == "nearest" and _repeats_pixels(site, given, factors):
        coordinates = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return site.emit("Resize", *inputs, mode=mode, **coordinates)
    kept = {key: value for key, value in node.attributes.items() if key not in _ABOUT_SIZES}
    return site.emit("Resize", *inputs, **kept) if node.input(3) else None


def _repeats_pixels(site: Site, given: Shape, factors: Array) -> bool:
    """Whether its way of rounding coordinates comes to plain repetition at these factors."""
    attributes = {
        key: site.attribute(key) for key in ("coordinate_transformation_mode", "nearest_mode")
    }
    probe = Node.of(helper.make_node("Resize", ["x", "", "by"], ["y"], **attributes))
    for length, factor in zip(given[2:], factors[2:], strict=True):
        line = np.arange(length, dtype=np.float32)
        if "crop" in (attributes["coordinate_transformation_mode"] or ""):
            return False
        (resized,) = evaluate(site.graph, probe, {"x": line, "by": np.full(1, factor, np.float32)})
        if not np.array_equal(resized, line.repeat(int(factor))):
            return False
    return True


def _chain_to(site: Site) -> tuple[str, list[Node]] | None:
    """The furthest one tensor on the DLA from which movers alone make the node's output."""
    graph, chain, found = site.graph, [site.node], None
    frontier = set(graph.computed(site.node.inputs))
    while len(chain) <= _LONGEST_CHAIN:
        if len(frontier) == 1 and site.direct(*frontier):
            found = next(iter(frontier)), chain[::-1]
        movers = {graph.producers[name] for name in frontier if _is_moved(graph, name)}
        if not movers:
            break
        latest = max(movers, key=graph.positions.__getitem__)
        chain.append(latest)
        frontier = frontier - set(latest.outputs) | set(graph.computed(latest.inputs))
    return found


def _is_moved(graph: Graph, name: str) -> bool:
    node = graph.producers.get(name)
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
        if each.op != "Slice" or _has_steps(graph, each)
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
    Pattern("the same, with whole scales", ("Resize",), _resize),
    Pattern("a one-hot convolution, with the moves before it", MOVERS, _as_one_hot, True),
)
