"""Converts a tensor between stages on the GPU, with kernels generated for its layout."""

import hashlib
import math
import struct
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dlatool.formats.arch import Arch
from dlatool.native.cuda.context import address_of
from dlatool.native.cuda.devices import linker_major
from dlatool.native.cuda.kernels import Launch, LoadedModule, pointer_bytes
from dlatool.process.resources import Resources
from dlatool.runtime.pipeline.converting import StageConverter
from dlatool.runtime.pipeline.macros import layout_of
from dlatool.runtime.pipeline.wiring import Buffer, Conversion
from dlatool.runtime.queues import CudaQueue
from dlatool.runtime.stages.gpu.compiling import compile_kernels

_THREADS = 256
_MAX_BLOCKS = 1024
_WIDEST_ACCESS = 16
_FLOAT32_BYTES = 4


class _Kernel(NamedTuple):
    name: str
    source: str
    buffer: Buffer  # the packed one


def compile_conversions(conversions: Iterable[Conversion], arch: Arch) -> bytes:
    """Compile the kernels of the GPU's conversions. The cubin is empty if all are plain copies."""
    sources: set[str] = set()
    for conversion in conversions:
        if not conversion.is_on_host:
            sources.update(kernel.source for kernel in _kernels_for(conversion))
    if not sources:
        return b""
    text = '#include "conversions.cuh"\n' + "".join(sorted(sources))
    return compile_kernels({"conversions": text}, arch, linker_major())


def _kernels_for(conversion: Conversion) -> list[_Kernel]:
    source = conversion.source
    target = conversion.target
    kernels = []
    if source.is_packed:
        kernels.append(_generate_kernel("unpack", source, source.tensor.shape[1]))
    if target.is_packed:
        kernels.append(_generate_kernel("pack", target, conversion.shape[1]))
    return kernels


def _generate_kernel(function: str, buffer: Buffer, channels: int) -> _Kernel:
    numbers = layout_of(buffer.tensor) | {"C": channels}
    strides = [number for name, number in numbers.items() if name.endswith("STRIDE")]
    numbers["ALIGNMENT"] = math.gcd(_WIDEST_ACCESS, *strides)
    listed = ", ".join(f"{name} = {number}" for name, number in numbers.items())
    layout = f"using Stored = {buffer.tensor.dtype}; static constexpr int64 {listed};"
    name = f"{function}_{hashlib.sha256(layout.encode()).hexdigest()[:16]}"
    source = f"""
struct {name}_layout {{ {layout} }};
extern "C" __global__ void {name}(
    const char *from, char *to, int64 samples, double scale, float reciprocal,
    ClipCounts *counts) {{
  {function}<{name}_layout>(from, to, samples, scale, reciprocal, counts);
}}
"""
    return _Kernel(name, source, buffer)


class GpuConverter(StageConverter):
    """Converts on the stream: a kernel unpacks to float32, another packs, or it just copies."""

    def __init__(
        self,
        conversion: Conversion,
        allow_clipping: bool,
        module: LoadedModule | None,
        queue: CudaQueue,
    ) -> None:
        super().__init__(conversion, allow_clipping)
        self._queue = queue
        self._kernels = _kernels_for(conversion)
        self._functions = [module.function(kernel.name) for kernel in self._kernels if module]

    def bind(self, source: int, target: int, inferences: int, resources: Resources) -> None:
        # Each kernel reads one of these, and writes the next.
        self._pointers = [source, target]
        if len(self._kernels) > 1:
            size = inferences * math.prod(self.conversion.shape) * _FLOAT32_BYTES
            self._pointers.insert(1, self._queue.allocate(size, resources))
        # The GPU writes here directly, so it takes no copy to learn what was clipped.
        counts = self._queue.context.pinned_bytes(_MAX_BLOCKS * 8, resources)
        self._counts = counts.view(np.uint32).reshape(-1, 2)
        self._counts[...] = 0
        self._launches: dict[int, list[Launch]] = {}

    def enqueue(self, inferences: int) -> None:
        if not self._kernels:
            source, target = self._pointers
            size = inferences * self.conversion.source.tensor.size_bytes
            self._queue.stream.copy(target, source, size)
        if inferences not in self._launches:
            self._launches[inferences] = [
                self._make_launch(index, inferences) for index in range(len(self._kernels))
            ]
        for launch in self._launches[inferences]:
            launch.queue(self._queue.stream)

    def report(self, inferences: int) -> None:
        if self._counts.any():
            clipped, nans = self._counts.sum(axis=0).tolist()
            self._counts[...] = 0
            seen = inferences * math.prod(self.conversion.shape)
            self._input_converter.add_counts(seen, clipped, nans)
            super().report(inferences)

    def _make_launch(self, index: int, inferences: int) -> Launch:
        buffer = self._kernels[index].buffer
        scale = buffer.scale or 1
        placement = buffer.tensor.placement
        assert placement is not None
        samples = inferences * buffer.tensor.batch
        atoms = samples * placement.groups * math.prod(placement.shape[1:])
        arguments = [
            *map(pointer_bytes, self._pointers[index : index + 2]),
            struct.pack("<q", samples),
            struct.pack("<d", scale),
            struct.pack("<f", 1 / scale),
            pointer_bytes(address_of(self._counts)),
        ]
        grid = (min(_MAX_BLOCKS, -(-atoms // _THREADS)), 1, 1)
        return Launch(self._functions[index], grid, (_THREADS, 1, 1), arguments)
