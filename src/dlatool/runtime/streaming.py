"""Passing any number of samples through one session."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from dlatool import messages
from dlatool.data.saving import GrowingArrays
from dlatool.errors import UnavailableError
from dlatool.runtime.feeds import Feed
from dlatool.runtime.session import Session
from dlatool.service.reports import Progress
from dlatool.tensors.conversion import dequantised
from dlatool.tensors.layouts import Tensor, unpack
from dlatool.tensors.placement import Array, Buffers
from dlatool.units import format_bytes

_PACKING_THREADS = min(8, len(os.sched_getaffinity(0)))


@dataclass(frozen=True, slots=True)
class Workload:
    samples: int
    batch: int

    @classmethod
    def of(cls, outputs: Sequence[Tensor], feeds: Sequence[Feed]) -> "Workload":
        if feeds:
            return cls(feeds[0].count, feeds[0].tensor.batch)
        batch = outputs[0].batch if outputs else 1
        return cls(batch, batch)

    @property
    def runs(self) -> int:
        return -(-self.samples // self.batch)

    def result_of(self, output: Tensor) -> tuple[tuple[int, ...], str]:
        """The shape and storage type of an output over all samples."""
        if output.placement is None:
            return (self.runs, output.size_bytes), "uint8"
        # A short last batch is trimmed, if the output has a row for each sample.
        rows = self.samples if output.batch == self.batch else self.runs * output.batch
        return (rows, *output.shape[1:]), output.placement.dtype


def stream(
    session: Session,
    feeds: Sequence[Feed],
    scales: Mapping[str, float],
    progress: Progress,
    layers: GrowingArrays | None,
) -> dict[str, Array]:
    """Run every sample, and return each output as NCHW."""
    workload = Workload.of(session.outputs, feeds)
    if short := workload.samples % workload.batch:
        messages.note(f"the last batch has {short} of {workload.batch} samples; padding it")
    outputs = _allocate(session.outputs, workload, scales)
    # Leaving the block waits for the threads, which write to memory that the session frees.
    with ThreadPoolExecutor(_PACKING_THREADS + 1) as pool:
        for first, runs, buffers in _packed(session, feeds, workload.runs, pool):
            session.write(buffers, runs)
            session.execute()
            for tensor, buffer in zip(session.outputs, session.read(), strict=True):
                _collect(outputs[tensor.name], tensor, buffer, first, scales.get(tensor.name))
            if layers:
                layers.append(session.read_layers())
            progress(min((first + runs) * workload.batch, workload.samples), workload.samples)
    for feed in feeds:
        feed.report()
    return outputs


def _packed(
    session: Session, feeds: Sequence[Feed], total: int, pool: Executor
) -> Iterator[tuple[int, int, list[Buffers]]]:
    """The first run, the count and the buffers of each batch. The next is packed meanwhile."""
    capacity = min(session.capacity, total)
    starts = range(0, total, capacity)
    stagings = [session.staging(capacity) for _ in starts[:2]]

    def pack(index: int) -> tuple[int, int, list[Buffers]]:
        runs = min(capacity, total - starts[index])
        buffers = [buffer[:runs] for buffer in stagings[index % 2]]
        for feed, buffer in zip(feeds, buffers, strict=True):
            feed.fill(buffer, starts[index], pool)
        return starts[index], runs, buffers

    ready = pack(0)
    for index in range(1, len(starts)):
        upcoming = pool.submit(pack, index)
        yield ready
        ready = upcoming.result()
    yield ready


def _allocate(
    tensors: Sequence[Tensor], workload: Workload, scales: Mapping[str, float]
) -> dict[str, Array]:
    plans = {}
    for tensor in tensors:
        shape, dtype = workload.result_of(tensor)
        if tensor.placement is None:
            messages.warn(f"the layout of '{tensor.name}' is unknown, so it is left as raw bytes")
        plans[tensor.name] = (
            shape,
            "float32" if tensor.placement and tensor.name in scales else dtype,
        )
    needed = sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in plans.values())
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > installed:
        raise UnavailableError(
            f"the outputs of {workload.samples:,} samples take {format_bytes(needed)}, "
            f"and this machine has {format_bytes(installed)} of memory",
            "Split the samples over several runs.",
        )
    return {name: np.empty(shape, dtype) for name, (shape, dtype) in plans.items()}


def _collect(
    output: Array, tensor: Tensor, buffers: Buffers, first_run: int, scale: float | None
) -> None:
    if tensor.placement is None:
        output[first_run : first_run + len(buffers)] = buffers
        return
    samples = unpack(tensor, buffers)
    rows = output[first_run * tensor.batch :][: len(samples)]
    rows[...] = dequantised(samples[: len(rows)], scale)
