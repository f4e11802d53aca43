"""Describes a kernel that is specialised for one layer, and what to launch it with."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from dlatool.nvdla.steps import LayerValue
from dlatool.runtime.stages.gpu.storage import pitch_of
from dlatool.tensors.placement import Array

Macros = Mapping[str, int | str]

_THREADS = 256


@dataclass(slots=True)
class Arguments:
    """Collects the `Arguments` of kernels/common.cuh. Arrays are constants, uploaded once."""

    inputs: list[LayerValue | Array] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)

    def add_input(self, data: LayerValue | Array) -> str:
        """Add a pointer, and return the C++ expression for it."""
        self.inputs.append(data)
        return f"arguments.inputs[{len(self.inputs) - 1}]"

    def add_number(self, number: int) -> str:
        """Add a number, and return the C++ expression for it.

        Keeping numbers out of the code lets layers of one shape share a kernel.
        """
        self.numbers.append(number)
        return f"arguments.numbers[{len(self.numbers) - 1}]"


@dataclass(frozen=True, slots=True)
class Call:
    """Describes one launch: a kernel's source, its arguments, and how its work is divided."""

    name: str
    source: str
    arguments: Arguments
    items: int  # for each sample
    items_per_block: int
    threads: int
    blocks_per_item: int = 1  # for each `items_per_block` of them

    def blocks(self, samples: int) -> int:
        """Count the blocks that a batch needs."""
        return -(-samples * self.items // self.items_per_block) * self.blocks_per_item


def specialise(file: str, macros: Macros, arguments: Arguments, steps: str = "") -> tuple[str, str]:
    """Return a kernel's name and source. Equal sources get one name, and so compile once."""
    counts = {"INPUT_COUNT": len(arguments.inputs), "NUMBER_COUNT": len(arguments.numbers) + 1}
    definitions = "".join(
        f"#define {name} {value}\n" for name, value in {**macros, **counts}.items()
    )
    source = f'{definitions}{steps}#include "{file}.cu"\n'
    name = f"{file}_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    return name, f"#define KERNEL {name}\n{source}"


def call_with_threads(
    file: str, macros: Macros, arguments: Arguments, threads: int, steps: str = ""
) -> Call:
    """Make the call of a kernel that simply needs that many threads for each sample."""
    name, source = specialise(file, macros, arguments, steps)
    return Call(name, source, arguments, threads, items_per_block=_THREADS, threads=_THREADS)


def shape_macros(output: LayerValue, source: LayerValue) -> dict[str, int | str]:
    """Return the macros for the types and shapes of a layer's output and source."""
    macros: dict[str, int | str] = {"OUTPUT_TYPE": output.dtype, "SOURCE_TYPE": source.dtype}
    for prefix, value in (("", output), ("SOURCE_", source)):
        macros |= number_macros(
            prefix, "CHANNELS HEIGHT WIDTH PITCH", (*value.shape, pitch_of(value))
        )
    return macros


def number_macros(prefix: str, names: str, numbers: tuple[int, ...]) -> dict[str, int | str]:
    """Make a macro of each number, with the words of `names` after `prefix`."""
    return {prefix + name: number for name, number in zip(names.split(), numbers, strict=True)}
