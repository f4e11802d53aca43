"""The typed graph of layers that the emulators run.

Each layer makes one new value. Addresses, reused memory and hardware quirks have been resolved,
so a backend needs to know nothing of them.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from dlatool.nvdla.records import Pair
from dlatool.nvdla.steps import Bounds, LayerValue, Step, operands_of
from dlatool.tensors.placement import Array, Placement, Shape
from dlatool.tensors.ports import Tensor


@dataclass(frozen=True, slots=True, eq=False)
class Convolution:
    """Sums products, exactly or in float32, and then applies per-element steps."""

    output: LayerValue
    source: LayerValue
    weights: Array  # kernels, rows, columns, channels
    stride: Pair
    dilation: Pair
    padding: Pair  # top and left
    padding_value: float
    sum_bounds: Bounds | None  # for integers: holds for every partial sum too
    steps: tuple[Step, ...]

    @property
    def multiply_adds(self) -> int:
        return self.weights.size * math.prod(self.output.shape[1:])

    @property
    def reach(self) -> Pair:
        """The rows and columns that it reads, padding included."""
        _, height, width = self.output.shape
        _, rows, columns, _ = self.weights.shape
        return (
            (height - 1) * self.stride[0] + (rows - 1) * self.dilation[0] + 1,
            (width - 1) * self.stride[1] + (columns - 1) * self.dilation[1] + 1,
        )


@dataclass(frozen=True, slots=True, eq=False)
class Pointwise:
    """Applies per-element steps. A float that is stored as an integer is cut toward zero."""

    output: LayerValue
    source: LayerValue
    steps: tuple[Step, ...]
    source_bounds: Bounds | None  # None if the steps run in float32


@dataclass(frozen=True, slots=True, eq=False)
class Pooling:
    """Takes the average, maximum or minimum of each window."""

    output: LayerValue
    source: LayerValue
    method: Literal["average", "max", "min"]
    window: Pair
    stride: Pair
    padding: Pair  # top and left
    padding_value: float

    @property
    def reach(self) -> Pair:
        _, height, width = self.output.shape
        return (
            (height - 1) * self.stride[0] + self.window[0],
            (width - 1) * self.stride[1] + self.window[1],
        )


@dataclass(frozen=True, slots=True, eq=False)
class SquareSum:
    """Sums squares over a centred window of channels, in rising order."""

    output: LayerValue
    source: LayerValue
    window: int


@dataclass(frozen=True, slots=True, eq=False)
class Softmax:
    """Computes a softmax over the channels of a single pixel, in float32."""

    output: LayerValue
    source: LayerValue


@dataclass(frozen=True, slots=True, eq=False)
class DepthToSpace:
    """Spread equal ranges of channels over blocks of pixels, then crop to the output."""

    output: LayerValue
    source: LayerValue
    block: Pair


@dataclass(frozen=True, slots=True, eq=False)
class Piece:
    """Says which box of a source goes where in an `Assemble`."""

    source: LayerValue
    source_origin: Shape
    origin: Shape
    shape: Shape


@dataclass(frozen=True, slots=True, eq=False)
class Assemble:
    """Slices and concatenates values. The pieces are disjoint, and the rest is zero."""

    output: LayerValue
    pieces: tuple[Piece, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Pack:
    """Lays values out as bytes, in order, over a background or zeros. Unused lanes are zero."""

    output: LayerValue
    background: Array | None
    parts: tuple[tuple[LayerValue, Placement], ...]


@dataclass(frozen=True, slots=True, eq=False)
class Unpack:
    """Reads a value out of bytes."""

    output: LayerValue
    source: LayerValue
    placement: Placement


Layer = (
    Convolution
    | Pointwise
    | Pooling
    | SquareSum
    | Softmax
    | DepthToSpace
    | Assemble
    | Pack
    | Unpack
)


@dataclass(frozen=True, slots=True)
class LayerGraph:
    """Holds a whole network in the form that the emulators run."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    input_values: tuple[LayerValue, ...]  # the bytes of each input's device buffer
    output_values: tuple[LayerValue, ...]
    layers: tuple[Layer, ...]
    labels: dict[LayerValue, str]  # the operations that each layer's output comes from
    taps: dict[str, LayerValue]  # further values to keep, by name
    caveats: tuple[str, ...]  # behaviour in use that no hardware result has confirmed

    @property
    def results(self) -> tuple[LayerValue, ...]:
        return (*self.output_values, *self.taps.values())

    def last_uses(self) -> list[list[LayerValue]]:
        """For each layer, the values that nothing needs once it has run."""
        seen = set(self.results)
        released = []
        for layer in reversed(self.layers):
            released.append([value for value in sources_of(layer) if value not in seen])
            seen.update(released[-1])
        return released[::-1]


def sources_of(layer: Layer) -> list[LayerValue]:
    sources: Iterable[LayerValue]
    match layer:
        case Convolution() | Pointwise():
            sources = (layer.source, *operands_of(layer.steps))
        case Assemble():
            sources = (piece.source for piece in layer.pieces)
        case Pack():
            sources = (value for value, _ in layer.parts)
        case _:
            sources = (layer.source,)
    return list(dict.fromkeys(sources))
