"""The type and layout of each input and output. Each must be of its adjacent layer's precision."""

from collections.abc import Collection
from typing import NamedTuple

from dlatool.networks.building.precision import Scales, fp16_nodes, last_layers
from dlatool.networks.graph import Graph, Node

_IMAGE_CHANNELS = (1, 3, 4)
_MOST_GROUPS_ON_AN_IMAGE = 4


class IoFormat(NamedTuple):
    precision: str
    layout: str


FP16, INT8, INT8_IMAGE = (
    IoFormat("fp16", "chw16"),
    IoFormat("int8", "chw32"),
    IoFormat("int8", "dla_hwc4"),
)


class Precisions(NamedTuple):
    inputs: list[IoFormat]
    outputs: list[IoFormat]
    fp16: list[Node]  # of an int8 build: for want of a scale, or by choice
    fp16_for_io: list[Node]  # and those that are only beside an fp16 input or output


def all_in_fp16(graph: Graph) -> Precisions:
    return Precisions([FP16] * len(graph.inputs), [FP16] * len(graph.outputs), [], [])


def precisions_for(graph: Graph, scales: Scales, pinned: Collection[Node]) -> Precisions:
    wide = fp16_nodes(graph, scales, pinned)
    first = {node for name in graph.inputs for node in graph.consumers[name]}
    inputs, outputs = [], []
    more: set[Node] = set()
    for name in graph.outputs:
        # As in NVIDIA's samples, outputs are fp16, unless that would leave no layer in int8.
        last = last_layers(graph, name)
        stays_int8 = not first.isdisjoint(last) and set(wide).isdisjoint(last)
        outputs.append(INT8 if stays_int8 else FP16)
        more.update(() if stays_int8 else last)
    for name in graph.inputs:
        readers = graph.consumers[name]
        is_int8 = more.union(wide).isdisjoint(readers)
        inputs.append((INT8_IMAGE if _suits_an_image(graph, name) else INT8) if is_int8 else FP16)
        more.update(() if is_int8 else readers)
    return Precisions(
        inputs, outputs, wide, [node for node in graph.nodes if node in more and node not in wide]
    )


def _suits_an_image(graph: Graph, name: str) -> bool:
    return graph.known_shape(name)[1] in _IMAGE_CHANNELS and all(
        node.op == "Conv" and node.attributes.get("group", 1) <= _MOST_GROUPS_ON_AN_IMAGE
        for node in graph.consumers[name]
    )
