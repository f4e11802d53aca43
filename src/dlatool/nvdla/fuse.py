"""Making a graph cheaper to run without changing a bit of its results."""

from collections import Counter
from dataclasses import replace

from dlatool.nvdla.graph import Assemble, Convolution, Layer, LayerGraph, Pointwise, sources_of
from dlatool.nvdla.steps import Combine, Elements, LayerValue, operands_of

_COMMUTATIVE = ("add", "multiply")


def without_unused_layers(graph: LayerGraph) -> LayerGraph:
    needed = set(graph.results)
    kept = []
    for layer in reversed(graph.layers):
        if layer.output in needed:
            kept.append(layer)
            needed.update(sources_of(layer))
    return replace(graph, layers=tuple(reversed(kept)))


def without_idle_crops(graph: LayerGraph) -> LayerGraph:
    """Let a convolution read a whole value if it never reaches the rows that a crop removes."""
    crops = {
        layer.output: layer.pieces[0].source
        for layer in graph.layers
        if isinstance(layer, Assemble)
        and layer.pieces[0].shape == layer.output.shape
        and layer.pieces[0].source_origin == (0, 0, 0)
    }
    layers = []
    for layer in graph.layers:
        if isinstance(layer, Convolution) and (whole := crops.get(layer.source)):
            channels, height, width = layer.source.shape
            within = layer.reach[0] - layer.padding[0] <= height
            if within and (whole.shape[0], whole.shape[2]) == (channels, width):
                layer = replace(layer, source=whole)
        layers.append(layer)
    return replace(graph, layers=tuple(layers))


def fuse_pointwise(graph: LayerGraph) -> LayerGraph:
    """Fold per-element layers into the layer before them, where nothing else reads that."""
    readers = Counter(source for layer in graph.layers for source in sources_of(layer))
    readers.update(graph.results)
    labels = dict(graph.labels)
    layers: dict[LayerValue, Layer] = {}
    position = {layer.output: index for index, layer in enumerate(graph.layers)}
    for layer in graph.layers:
        if isinstance(layer, Pointwise):
            # Of a residual sum's two inputs, the later is the one to fold into.
            latest_first = sorted(
                _orientations(layer), key=lambda option: -position.get(option.source, 0)
            )
            for candidate in latest_first:
                producer = layers.get(candidate.source)
                if readers[candidate.source] == 1 and (whole := _fold(producer, candidate)):
                    del layers[candidate.source]
                    names = [*labels[candidate.source].split("+"), labels[layer.output]]
                    labels[layer.output] = "+".join(dict.fromkeys(names))
                    layer = whole
                    break
        layers[layer.output] = layer
    return replace(graph, layers=tuple(layers.values()), labels=labels)


def _orientations(layer: Pointwise) -> list[Pointwise]:
    """List the layer, and its equivalent with source and first operand swapped, if any."""
    first = layer.steps[0] if layer.steps else None
    if not (
        isinstance(first, Combine)
        and first.function in _COMMUTATIVE
        and isinstance(first.operand, Elements)
        and (layer.source_bounds is None) == (first.operand.value.bounds is None)
    ):
        return [layer]
    other = first.operand
    steps = (*other.steps, Combine(first.function, Elements(layer.source, ())), *layer.steps[1:])
    return [layer, Pointwise(layer.output, other.value, steps, other.value.bounds)]


def _fold(producer: Layer | None, layer: Pointwise) -> Layer | None:
    if not isinstance(producer, Convolution | Pointwise):
        return None
    start = producer.sum_bounds if isinstance(producer, Convolution) else producer.source_bounds
    # Storing a float result as an integer cuts it, which no step does.
    in_floats = {start is None, producer.output.bounds is None, layer.source_bounds is None}
    if len(in_floats) > 1 or layer.source in operands_of(layer.steps):
        return None
    return replace(producer, output=layer.output, steps=producer.steps + layer.steps)
