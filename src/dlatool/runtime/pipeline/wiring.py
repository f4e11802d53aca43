"""The buffers of a pipeline, and what each of its stages does with them."""

from dataclasses import dataclass, field
from typing import NamedTuple

from dlatool.runtime.pipeline.description import Entry
from dlatool.runtime.stages.kernel.arguments import Argument
from dlatool.tensors.placement import Array
from dlatool.tensors.ports import DENSE, PLAIN, Ports, Tensor


@dataclass(frozen=True, eq=False, slots=True)
class Buffer:
    """A tensor in one form. Several forms of one have the same name."""

    tensor: Tensor
    scale: float | None = None
    constant: Array | None = None

    @property
    def name(self) -> str:
        return self.tensor.name

    @property
    def is_packed(self) -> bool:
        """Whether it is in a model's layout."""
        return self.tensor.layout not in (PLAIN, DENSE)


@dataclass(frozen=True, eq=False, slots=True)
class Conversion:
    """Unpacking, packing, both, or between two plain buffers a copy. No scale counts as 1."""

    source: Buffer
    target: Buffer
    shape: tuple[int, ...]  # the target's, less any channels that are only padding
    is_on_host: bool = (
        False  # as it must be beside an ONNX model, and can then change a float's width
    )


@dataclass(eq=False, slots=True)
class Step:
    entry: Entry
    conversions: list[Conversion] = field(default_factory=list)  # that come first
    reads: list[Buffer] = field(default_factory=list)
    writes: list[Buffer] = field(default_factory=list)
    # The rest are a kernel's. What it both reads and writes starts as a copy, or as zeros.
    arguments: list[tuple[Argument, Buffer | None]] = field(default_factory=list)
    copies: list[Conversion] = field(default_factory=list)
    zeroed: list[Buffer] = field(default_factory=list)


class Wiring(NamedTuple):
    ports: Ports
    inputs: list[Buffer]
    outputs: list[Buffer]
    steps: list[Step]
    taps: list[Buffer]  # for --dump-layers: each tensor as a kernel would see it
    tap_conversions: list[Conversion]

    @property
    def conversions(self) -> list[Conversion]:
        of_steps = (each for step in self.steps for each in (*step.conversions, *step.copies))
        return [*of_steps, *self.tap_conversions]

    @property
    def buffers(self) -> list[Buffer]:
        of_steps = (each for step in self.steps for each in (*step.reads, *step.writes))
        return list(dict.fromkeys((*self.inputs, *of_steps, *self.taps)))

    @property
    def poisoned(self) -> list[Buffer]:
        """Those in which it shows if a kernel leaves an element unwritten."""
        pairs = (pair for step in self.steps for pair in step.arguments)
        return [buffer for argument, buffer in pairs if buffer and argument.role == "out"]
