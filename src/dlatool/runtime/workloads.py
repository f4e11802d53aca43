"""Passing any number of samples through a runner, and gathering what comes out."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np

from dlatool import messages
from dlatool.errors import FileError, UnavailableError
from dlatool.runtime.feeds import Feed
from dlatool.runtime.runner import Batch, Runner
from dlatool.tensors.conversion import dequantised
from dlatool.tensors.packing import unpack
from dlatool.tensors.placement import Array, Buffers
from dlatool.tensors.ports import DENSE, Tensor
from dlatool.units import format_bytes


class Workload:
    """The samples of every input, and the arrays that their outputs will make."""

    def __init__(
        self, feeds: Sequence[Feed], outputs: Sequence[Tensor], scales: Mapping[str, float]
    ) -> None:
        self.feeds, self.outputs, self.scales = feeds, outputs, scales
        self.batch = feeds[0].tensor.batch if feeds else outputs[0].batch if outputs else 1
        self.samples = feeds[0].count if feeds else self.batch
        self.runs = -(-self.samples // self.batch)
        for feed in feeds[1:]:
            if feed.count * self.batch != self.samples * feed.tensor.batch:
                raise FileError(
                    f"{feeds[0].source.label} has {messages.counted(self.samples, 'sample')}, "
                    f"but {feed.source.label} has {feed.count:,}",
                    "Give every input the same number of batches.",
                )

    @property
    def image_paths(self) -> list[str]:
        """Of each sample, if an input is a folder."""
        return next((feed.image_paths for feed in self.feeds if feed.image_paths), [])

    def samples_in(self, runs: range) -> str:
        """In words, counting from 0 as reports do."""
        first, last = runs.start * self.batch, min(runs.stop * self.batch, self.samples) - 1
        paths = self.image_paths
        ends = (f"{at} ({paths[at]})" if paths else str(at) for at in dict.fromkeys((first, last)))
        return f"sample{'s' * (first < last)} {' to '.join(ends)} of {self.samples:,}"

    def stored_as(self, output: Tensor) -> tuple[tuple[int, ...], str]:
        """The shape and storage type of an output over all samples."""
        if output.layout == DENSE:
            return output.shape, str(output.dtype)
        if output.placement is None:
            return (self.runs, output.size_bytes), "uint8"
        # A short last batch is trimmed, if the output has a row for each sample.
        rows = self.samples if output.batch == self.batch else self.runs * output.batch
        return (rows, *output.shape[1:]), output.placement.dtype

    def scale_of(self, output: Tensor) -> float | None:
        return self.scales.get(output.name) if output.placement else None

    def check_memory(self) -> None:
        results = map(self._result_of, self.outputs)
        needed = sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in results)
        installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if needed > installed:
            raise UnavailableError(
                f"the outputs of {self.samples:,} samples take {format_bytes(needed)}, "
                f"and this machine has {format_bytes(installed)} of memory",
                "Split the samples over several runs.",
            )

    def batches(self, capacity: int) -> Iterator[Batch]:
        """Two sets of buffers take turns, so each batch is valid until the next but one."""
        if short := self.samples % self.batch:
            messages.note(f"the last batch has {short} of {self.batch} samples; padding it")
        starts = range(0, self.runs, capacity)
        rows = min(capacity, self.runs)
        stagings = [
            [np.zeros((rows, feed.tensor.size_bytes), np.uint8) for feed in self.feeds]
            for _ in starts[:2]
        ]
        for index, start in enumerate(starts):
            runs = min(capacity, self.runs - start)
            buffers = [buffer[:runs] for buffer in stagings[index % 2]]
            for feed, buffer in zip(self.feeds, buffers, strict=True):
                feed.fill(buffer, start)
            yield Batch(runs, buffers)
        for feed in self.feeds:
            feed.report()

    def empty_results(self) -> dict[str, Array]:
        return {each.name: np.empty(*self._result_of(each)) for each in self.outputs}

    def unpack_into(self, results: Mapping[str, Array], batch: Batch, first_run: int) -> None:
        for tensor, buffers in zip(self.outputs, batch.buffers, strict=True):
            if tensor.placement is None:
                as_bytes: Buffers = results[tensor.name].reshape(self.runs, -1).view(np.uint8)
                as_bytes[first_run : first_run + batch.runs] = buffers
            else:
                samples = unpack(tensor, buffers)
                rows = results[tensor.name][first_run * tensor.batch :][: len(samples)]
                rows[...] = dequantised(samples[: len(rows)], self.scale_of(tensor))

    def _result_of(self, output: Tensor) -> tuple[tuple[int, ...], str]:
        shape, dtype = self.stored_as(output)
        return shape, dtype if self.scale_of(output) is None else "float32"


def stream(
    runner: Runner,
    workloads: Iterable[Workload],
    after_batch: Callable[[Batch, int], None] | None = None,
) -> Iterator[dict[str, Array]]:
    """Each workload's outputs, as NCHW. `after_batch` is also told how many runs are done."""
    started: deque[tuple[Workload, dict[str, Array]]] = deque()

    def batches() -> Iterator[Batch]:
        for workload in workloads:
            for index, batch in enumerate(workload.batches(runner.capacity)):
                if not index:
                    started.append((workload, workload.empty_results()))
                yield batch

    done = 0
    for batch in runner.map(batches()):
        workload, results = started[0]
        workload.unpack_into(results, batch, done)
        done += batch.runs
        if after_batch:
            after_batch(batch, done)
        if done == workload.runs:
            started.popleft()
            done = 0
            yield results


def warn_of_raw_outputs(outputs: Sequence[Tensor]) -> None:
    for tensor in outputs:
        if tensor.layout is None:
            messages.warn(f"the layout of '{tensor.name}' is unknown, so it is left as raw bytes")
