"""Converting a tensor between stages on the GPU, with kernels made for its layout."""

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
_REAL_BYTES = 4


class _Kernel(NamedTuple):
    name: str
    source: str
    buffer: Buffer  # the packed one


def compile_conversions(conversions: Iterable[Conversion], arch: Arch) -> bytes:
    """Nothing if they are only copies."""
    on_gpu = (each for each in conversions if not each.is_on_host)
    sources = {each.source for conversion in on_gpu for each in _kernels_for(conversion)}
    if not sources:
        return b""
    text = '#include "conversions.cuh"\n' + "".join(sorted(sources))
    return compile_kernels({"conversions": text}, arch, linker_major())


def _kernels_for(conversion: Conversion) -> list[_Kernel]:
    source, target = conversion.source, conversion.target
    unpacking = [_kernel("unpack", source, source.tensor.shape[1])] if source.is_packed else []
    packing = [_kernel("pack", target, conversion.shape[1])] if target.is_packed else []
    return unpacking + packing


def _kernel(function: str, buffer: Buffer, channels: int) -> _Kernel:
    numbers = layout_of(buffer.tensor) | {"C": channels}
    strides = [number for name, number in numbers.items() if name.endswith("STRIDE")]
    numbers["ALIGNMENT"] = math.gcd(_WIDEST_ACCESS, *strides)
    listed = ", ".join(f"{name} = {number}" for name, number in numbers.items())
    layout = f"using Stored = {buffer.tensor.dtype}; static constexpr int64 {listed};"
    name = f"{function}_{hashlib.sha256(layout.encode()).hexdigest()[:16]}"
    source = f"""
struct {name}_layout {{ {layout} }};
extern "C" __global__ void {name}(
    const char *from, char *to, int64 samples, double scale, float reciprocal, Misfits *counts) {{
  {function}<{name}_layout>(from, to, samples, scale, reciprocal, counts);
}}
"""
    return _Kernel(name, source, buffer)


class GpuConverter(StageConverter):
    def __init__(
        self,
        conversion: Conversion,
        allow_clipping: bool,
        module: LoadedModule | None,
        queue: CudaQueue,
    ) -> None:
        super().__init__(conversion, allow_clipping)
        self._queue, self._kernels = queue, _kernels_for(conversion)
        self._functions = [module.function(each.name) for each in self._kernels if module]

    def bind(self, source: int, target: int, inferences: int, resources: Resources) -> None:
        self._path = [source, target]
        if len(self._kernels) > 1:
            size = inferences * math.prod(self.conversion.shape) * _REAL_BYTES
            self._path.insert(1, self._queue.allocate(size, resources))
        # The GPU writes here directly, so a run needs no copy to learn what was clipped.
        counts = self._queue.context.pinned_bytes(_MAX_BLOCKS * 8, resources)
        self._counts = counts.view(np.uint32).reshape(-1, 2)
        self._counts[...] = 0
        self._launches: dict[int, list[Launch]] = {}

    def enqueue(self, inferences: int) -> None:
        if not self._kernels:
            source, target = self._path
            self._queue.stream.copy(
                target, source, inferences * self.conversion.source.tensor.size_bytes
            )
        if inferences not in self._launches:
            self._launches[inferences] = [
                self._launch(at, inferences) for at in range(len(self._kernels))
            ]
        for launch in self._launches[inferences]:
            launch.queue(self._queue.stream)

    def report(self, inferences: int) -> None:
        if self._counts.any():
            clipped, not_numbers = self._counts.sum(axis=0).tolist()
            self._counts[...] = 0
            self._packer.add_counts(
                inferences * math.prod(self.conversion.shape), clipped, not_numbers
            )
            super().report(inferences)

    def _launch(self, at: int, inferences: int) -> Launch:
        buffer = self._kernels[at].buffer
        placement, scale = buffer.tensor.placement, buffer.scale or 1
        assert placement is not None
        samples = inferences * buffer.tensor.batch
        atoms = samples * placement.groups * math.prod(placement.shape[1:])
        arguments = [
            *map(pointer_bytes, self._path[at : at + 2]),
            struct.pack("<q", samples),
            struct.pack("<d", scale),
            struct.pack("<f", 1 / scale),
            pointer_bytes(address_of(self._counts)),
        ]
        grid = (min(_MAX_BLOCKS, -(-atoms // _THREADS)), 1, 1)
        return Launch(self._functions[at], grid, (_THREADS, 1, 1), arguments)
