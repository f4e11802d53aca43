"""The type and layout of each input and output. Each must be of its adjacent layer's precision."""

from collections.abc import Collection
from typing import NamedTuple

from dlatool.native.board.releases import Release
from dlatool.networks.graph import Graph, Node
from dlatool.networks.quantisation.precision import (
    Scales,
    as_read_by,
    fp16_nodes,
    last_layers,
    only_in_fp16,
    share_of_work,
    without_idle_scales,
)

_IMAGE_CHANNELS = (1, 3, 4)
_MAX_GROUPS_ON_AN_IMAGE = 4


class PortFormat(NamedTuple):
    precision: str
    layout: str


FP16, INT8, INT8_IMAGE = (
    PortFormat("fp16", "chw16"),
    PortFormat("int8", "chw32"),
    PortFormat("int8", "dla_hwc4"),
)


class Precisions(NamedTuple):
    inputs: list[PortFormat]
    outputs: list[PortFormat]
    fp16: list[Node]  # of an int8 build: for want of a scale, or by choice
    fp16_for_io: list[Node]  # and those that are only beside an fp16 input or output


class Int8Plan(NamedTuple):
    scales: dict[str, float]
    precisions: Precisions

    @property
    def pinned(self) -> list[Node]:
        return [*self.precisions.fp16, *self.precisions.fp16_for_io]


def all_in_fp16(graph: Graph) -> Precisions:
    return Precisions([FP16] * len(graph.inputs), [FP16] * len(graph.outputs), [], [])


def int8_plan(graph: Graph, scales: Scales, pinned: Collection[Node], release: Release) -> Int8Plan:
    scales = as_read_by(release, graph, scales)
    pinned = {*pinned, *only_in_fp16(graph, release)}
    if release.is_strongly_typed:
        # Its Q/DQ nodes are inside the model, whose inputs and outputs are all fp16.
        precisions = all_in_fp16(graph)._replace(fp16=fp16_nodes(graph, scales, pinned))
    else:
        precisions = _precisions_for(graph, scales, pinned)
        while release.pins_only_first_slice and (unreached := _beyond_pins(scales, precisions)):
            scales = {name: scale for name, scale in scales.items() if name not in unreached}
            precisions = _precisions_for(graph, scales, pinned)
    wide = [*precisions.fp16, *precisions.fp16_for_io]
    return Int8Plan(without_idle_scales(graph, scales, wide), precisions)


def _beyond_pins(scales: Scales, precisions: Precisions) -> set[str]:
    """A pin reaches only a Split's first slice, so one in fp16 must have no scale to read."""
    wide = (*precisions.fp16, *precisions.fp16_for_io)
    return {node.inputs[0] for node in wide if node.op == "Split"} & scales.keys()


def _precisions_for(graph: Graph, scales: Scales, pinned: Collection[Node]) -> Precisions:
    kept = fp16_nodes(graph, scales, pinned)
    readers = {name: set(graph.consumers[name]) for name in graph.inputs}
    writers = {name: set(last_layers(graph, name)) for name in graph.outputs}
    groups = [*readers.values(), *writers.values()]
    first = set().union(*readers.values())
    # As in NVIDIA's samples, outputs are fp16, unless that would leave no layer in int8.
    later = [last for last in writers.values() if first.isdisjoint(last)]
    wide = _with_neighbours(set(kept).union(*later), groups)

    def is_mixed(nodes: set[Node]) -> bool:
        return len({last.isdisjoint(nodes) for last in writers.values()}) > 1

    if is_mixed(wide):
        # TensorRT 8 takes only one format for all the outputs.
        all_fp16, all_int8 = set(kept).union(*writers.values()), set(kept)
        choices = (_with_neighbours(each, groups) for each in (all_fp16, all_int8))
        usable = (each for each in choices if not is_mixed(each) and share_of_work(graph, each) < 1)
        wide = next(usable, wide)
    return Precisions(
        [
            FP16 if nodes & wide else INT8_IMAGE if _suits_an_image(graph, name) else INT8
            for name, nodes in readers.items()
        ],
        [FP16 if nodes & wide else INT8 for nodes in writers.values()],
        kept,
        sorted(wide.difference(kept), key=graph.positions.__getitem__),
    )


def _with_neighbours(nodes: set[Node], groups: list[set[Node]]) -> set[Node]:
    """A tensor has one type, so all the layers beside it are fp16 if one is."""
    wide = set(nodes)
    while mixed := [group for group in groups if group & wide and group - wide]:
        wide.update(*mixed)
    return wide


def _suits_an_image(graph: Graph, name: str) -> bool:
    return graph.known_shape(name)[1] in _IMAGE_CHANNELS and all(
        node.op == "Conv" and node.attributes.get("group", 1) <= _MAX_GROUPS_ON_AN_IMAGE
        for node in graph.consumers[name]
    )
