"""The plan of an int8 build: its scales, its fp16 layers, and the format of each input and output.

TensorRT needs each input and output to have the precision of the layers beside it.
"""

import enum
from collections.abc import Collection
from typing import NamedTuple

from dlatool.native.board.releases import Release
from dlatool.networks.graph import Graph, Node
from dlatool.networks.quantisation.precision import (
    drop_unused_scales,
    fp16_nodes,
    last_layers,
    only_in_fp16,
    share_of_work,
)
from dlatool.networks.quantisation.simulation import Scales, fused_tensors

_IMAGE_CHANNELS = (1, 3, 4)
_MAX_GROUPS_ON_AN_IMAGE = 4


class PortFormat(NamedTuple):
    """The type and layout of an input or output, as trtexec spells them."""

    precision: str
    layout: str


FP16 = PortFormat("fp16", "chw16")
INT8 = PortFormat("int8", "chw32")
INT8_IMAGE = PortFormat("int8", "dla_hwc4")


class LastLayers(enum.Enum):
    """The precision that is preferred for the outputs, and for the layers that make them."""

    FP16 = enum.auto()  # back to the last convolutions, as in NVIDIA's samples
    FP16_ACTIVATIONS = enum.auto()  # the same, but a Conv before a Sigmoid or Softmax is int8
    INT8 = enum.auto()


class Precisions(NamedTuple):
    """What trtexec is told of a model's inputs, outputs and layers."""

    inputs: list[PortFormat]
    outputs: list[PortFormat]
    fp16: list[Node]  # of an int8 build: for want of a scale, or by choice
    fp16_for_io: list[Node]  # in fp16 only for being beside an fp16 input or output

    @property
    def pinned(self) -> list[Node]:
        """All the nodes of an int8 build that are in fp16."""
        return [*self.fp16, *self.fp16_for_io]


class Int8Plan(NamedTuple):
    """The scales that an int8 build uses, and the precisions that follow from them."""

    scales: dict[str, float]
    precisions: Precisions


def all_in_fp16(graph: Graph) -> Precisions:
    return Precisions([FP16] * len(graph.inputs), [FP16] * len(graph.outputs), [], [])


def int8_plan(
    graph: Graph,
    scales: Scales,
    pinned: Collection[Node],
    release: Release,
    last: LastLayers = LastLayers.FP16,
) -> Int8Plan:
    """Plan a build with as much in int8 as the scales, the pinned nodes and the release allow."""
    if not release.fuses_at_unit_scale:
        # This release would take a request to fuse for a real scale, and round to integers.
        scales = _without(scales, fused_tensors(graph, scales))
    pinned = {*pinned, *only_in_fp16(graph, release)}
    if release.is_strongly_typed:
        # The Q/DQ nodes are inside the model, whose inputs and outputs are all fp16.
        precisions = all_in_fp16(graph)._replace(fp16=fp16_nodes(graph, scales, pinned))
        if last is not LastLayers.INT8:
            for_io = _choose_precisions(graph, scales, pinned, last).fp16_for_io
            precisions = precisions._replace(fp16_for_io=for_io)
    else:
        precisions = _choose_precisions(graph, scales, pinned, last)
        # A pin that reaches only a Split's first slice would leave the others in int8.
        while release.pins_only_first_slice:
            split_inputs = {node.inputs[0] for node in precisions.pinned if node.op == "Split"}
            if split_inputs.isdisjoint(scales):
                break
            scales = _without(scales, split_inputs)
            precisions = _choose_precisions(graph, scales, pinned, last)
    return Int8Plan(drop_unused_scales(graph, scales, precisions.pinned), precisions)


def _without(scales: Scales, names: Collection[str]) -> Scales:
    return {name: scale for name, scale in scales.items() if name not in names}


def _choose_precisions(
    graph: Graph, scales: Scales, pinned: Collection[Node], last: LastLayers
) -> Precisions:
    required = fp16_nodes(graph, scales, pinned)
    input_layers = [set(graph.consumers[name]) for name in graph.inputs]
    stops_at_activations = last is not LastLayers.FP16
    output_layers = [set(last_layers(graph, name, stops_at_activations)) for name in graph.outputs]
    in_fp16 = _add_fp16_for_io(graph, set(required), input_layers, output_layers, last)

    inputs = []
    for name, layers in zip(graph.inputs, input_layers, strict=True):
        if layers & in_fp16:
            inputs.append(FP16)
        elif _suits_an_image(graph, name):
            inputs.append(INT8_IMAGE)
        else:
            inputs.append(INT8)
    outputs = [FP16 if layers & in_fp16 else INT8 for layers in output_layers]
    for_io = sorted(in_fp16.difference(required), key=graph.positions.__getitem__)
    return Precisions(inputs, outputs, required, for_io)


def _add_fp16_for_io(
    graph: Graph,
    required: set[Node],
    input_layers: list[set[Node]],
    output_layers: list[set[Node]],
    last: LastLayers,
) -> set[Node]:
    """Add to the `required` fp16 nodes those that the formats of the inputs and outputs need."""
    port_layers = [*input_layers, *output_layers]

    def has_mixed_outputs(in_fp16: set[Node]) -> bool:
        return len({layers.isdisjoint(in_fp16) for layers in output_layers}) > 1

    with_int8_outputs = _spread_fp16(required, port_layers)
    if last is LastLayers.INT8 and not has_mixed_outputs(with_int8_outputs):
        return with_int8_outputs

    # As in NVIDIA's samples, outputs are fp16, unless that would leave no layer in int8.
    first_layers = set().union(*input_layers)
    after_first = [layers for layers in output_layers if layers.isdisjoint(first_layers)]
    preferred = _spread_fp16(required.union(*after_first), port_layers)
    if not has_mixed_outputs(preferred):
        return preferred

    # TensorRT 8 takes only one format for all the outputs.
    with_fp16_outputs = _spread_fp16(required.union(*output_layers), port_layers)
    for in_fp16 in (with_fp16_outputs, with_int8_outputs):
        if not has_mixed_outputs(in_fp16) and share_of_work(graph, in_fp16) < 1:
            return in_fp16
    return preferred


def _spread_fp16(nodes: set[Node], port_layers: list[set[Node]]) -> set[Node]:
    """An input or output has one type, so all the layers beside it are fp16 if one is."""
    in_fp16 = set(nodes)
    while True:
        mixed = [layers for layers in port_layers if layers & in_fp16 and layers - in_fp16]
        if not mixed:
            return in_fp16
        in_fp16.update(*mixed)


def _suits_an_image(graph: Graph, name: str) -> bool:
    return graph.known_shape(name)[1] in _IMAGE_CHANNELS and all(
        node.op == "Conv" and node.attributes.get("group", 1) <= _MAX_GROUPS_ON_AN_IMAGE
        for node in graph.consumers[name]
    )
