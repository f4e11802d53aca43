"""Passing any number of samples through a runner, and gathering what comes out."""

import contextlib
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from dlatool import messages
from dlatool.data.datasets import Dataset
from dlatool.errors import FileError
from dlatool.process.threads import READING_THREADS, ahead
from dlatool.runtime.feeds import Feed
from dlatool.runtime.pool import RunnerPool
from dlatool.runtime.runner import PackedBatch
from dlatool.tensors.conversion import dequantised
from dlatool.tensors.packing import unpack
from dlatool.tensors.placement import Array, Buffers
from dlatool.tensors.ports import DENSE, PLAIN, Tensor

# About what a core's cache holds, since packing passes over its buffer once for each channel.
_BYTES_PACKED_AT_ONCE = 1 << 20
_BYTES_WORTH_A_THREAD = 1 << 18

# Each input's samples if they are to be kept, and the batch if this was its last piece.
_Piece = tuple[list[Array], PackedBatch | None]


class Workload:
    """The samples of every input, and the arrays that their outputs will make."""

    def __init__(
        self,
        feeds: Sequence[Feed],
        outputs: Sequence[Tensor],
        scales: Mapping[str, float],
        limit: int | None = None,
    ) -> None:
        self.feeds, self.outputs, self.scales = feeds, outputs, scales
        self.batch = feeds[0].tensor.batch if feeds else outputs[0].batch if outputs else 1
        self.available = feeds[0].count if feeds else self.batch
        self.samples = min(self.available, limit or self.available)
        self._was_read = False
        self.inferences = -(-self.samples // self.batch)
        for feed in feeds[1:]:
            if feed.count * self.batch != self.available * feed.tensor.batch:
                raise FileError(
                    f"{feeds[0].source.label} has {messages.counted(self.available, 'sample')}, "
                    f"but {feed.source.label} has {feed.count:,}",
                    "Give every input the same number of batches"
                    + (
                        "."
                        if feed.tensor.batch == self.batch
                        else f": of {self.batch} and of {feed.tensor.batch}."
                    ),
                )
        for feed in feeds:
            feed.count = -(-self.samples * feed.tensor.batch // self.batch)

    @property
    def named(self) -> Dataset | None:
        """The first input whose samples are files, or else the first that is files of batches."""
        named = [feed.dataset for feed in self.feeds if feed.files]
        listed = [feed.dataset for feed in self.feeds if feed.dataset and feed.dataset.listing]
        return next(iter(named + listed), None)

    @property
    def files(self) -> Sequence[str]:
        return self.named.files[: self.samples] if self.named else ()

    def samples_in(self, inferences: range) -> str:
        """In words, counting from 0 as reports do."""
        first, last = (
            inferences.start * self.batch,
            min(inferences.stop * self.batch, self.samples) - 1,
        )
        paths = self.files
        ends = (f"{at} ({paths[at]})" if paths else str(at) for at in dict.fromkeys((first, last)))
        return f"sample{'s' * (first < last)} {' to '.join(ends)} of {self.samples:,}"

    def stored_as(self, output: Tensor) -> tuple[tuple[int, ...], str]:
        """The shape and storage type of an output over all samples."""
        if output.layout == DENSE:
            return output.shape, str(output.dtype)
        if output.placement is None:
            return (self.inferences, output.size_bytes), "uint8"
        shape = output.shape_for_users
        # A short last batch is trimmed, if the output has a row for each sample.
        rows = self.samples if shape[0] == self.batch else self.inferences * shape[0]
        return (rows, *shape[1:]), output.placement.dtype

    def scale_of(self, output: Tensor) -> float | None:
        return self.scales.get(output.name) if output.placement else None

    def result_of(self, output: Tensor) -> tuple[tuple[int, ...], str]:
        """The shape and type of its array."""
        shape, dtype = self.stored_as(output)
        if output.declared:
            return shape, output.declared[1]
        return shape, dtype if self.scale_of(output) is None else "float32"

    def batches(
        self, size: int, max_in_flight: int, keeps_samples: bool = False
    ) -> Generator[PackedBatch, None, None]:
        """Of `size` runs. Their buffers take turns, and `max_in_flight` stay valid at once."""
        is_first_pass, self._was_read = not self._was_read, True
        if is_first_pass and (short := self.samples % self.batch):
            messages.note(f"the last batch has {short} of {self.batch} samples; padding it")
        size, run_bytes = (
            min(size, self.inferences),
            sum(feed.tensor.size_bytes for feed in self.feeds),
        )
        is_slow = any(feed.dataset and feed.dataset.is_pictures for feed in self.feeds)
        step = 1 if is_slow else max(1, min(size, _BYTES_PACKED_AT_ONCE // max(1, run_bytes)))
        is_worth_threads = self.inferences > step and (
            is_slow or step * run_bytes >= _BYTES_WORTH_A_THREAD
        )
        threads = READING_THREADS if is_worth_threads else 0
        turns = max_in_flight + 2 + 2 * threads * step // size
        tasks = self._filling_tasks(size, step, turns, keeps_samples)
        samples = []
        with contextlib.closing(ahead(tasks, threads)) as pieces:
            for piece, completed in pieces:
                samples += [piece] if keeps_samples else []
                if completed:
                    yield completed._replace(samples=samples)
                    samples = []
        for feed in self.feeds if is_first_pass else ():
            feed.report()

    def unpacked(self, batch: PackedBatch) -> dict[str, Array]:
        """Its rows of each output. They may be views of its buffers."""
        arrays = {}
        for tensor, buffers in zip(self.outputs, batch.buffers, strict=True):
            shape, dtype = self.stored_as(tensor)
            if tensor.placement is None:
                arrays[tensor.name] = buffers.view(dtype).reshape(
                    shape if tensor.layout else buffers.shape
                )
            else:
                rows_left = shape[0] - batch.first_inference * tensor.shape_for_users[0]
                rows = unpack(tensor, buffers).reshape(-1, *shape[1:])[:rows_left]
                values = dequantised(rows, self.scale_of(tensor))
                arrays[tensor.name] = values.astype(self.result_of(tensor)[1], copy=False)
        return arrays

    def _filling_tasks(
        self, size: int, step: int, turns: int, keeps_samples: bool
    ) -> Iterator[Callable[[], _Piece]]:
        stagings: deque[list[Buffers]] = deque()
        for start in range(0, self.inferences, size):
            if len(stagings) < turns:
                stagings.append(
                    [np.zeros((size, feed.tensor.size_bytes), np.uint8) for feed in self.feeds]
                )
            else:
                stagings.rotate(-1)
            inferences = min(size, self.inferences - start)
            is_at_an_end = start in (0, self.inferences - inferences)
            batch = PackedBatch(
                inferences, [buffer[:inferences] for buffer in stagings[-1]], start, is_at_an_end
            )
            for first in range(start, start + inferences, step):
                piece = range(first, min(first + step, start + inferences))
                # Those that must be read in order are read here, and the rest by the task.
                read = {
                    feed: feed.read(piece)
                    for feed in self.feeds
                    if feed.dataset and feed.dataset.is_sequential
                }
                yield partial(self._fill, batch, piece, read, keeps_samples)

    def _fill(
        self, batch: PackedBatch, inferences: range, read: dict[Feed, Array], keeps_samples: bool
    ) -> _Piece:
        rows, kept = (
            slice(
                inferences.start - batch.first_inference, inferences.stop - batch.first_inference
            ),
            [],
        )
        for feed, buffers in zip(self.feeds, batch.buffers, strict=True):
            samples = read[feed] if feed in read else feed.read(inferences)
            feed.fill(buffers[rows], samples)
            kept += [samples] if keeps_samples else []
        return kept, batch if rows.stop == batch.inferences else None


def stream(pool: RunnerPool, workloads: Iterable[Workload]) -> Iterator[dict[str, Array]]:
    """Each workload's outputs, whole."""
    started: deque[tuple[Workload, dict[str, Array]]] = deque()
    max_in_flight = max(2, pool.max_runners)

    def batches() -> Iterator[PackedBatch]:
        for workload in workloads:
            for batch in workload.batches(pool.batch_inferences, max_in_flight):
                if not batch.first_inference:
                    results = {
                        each.name: np.empty(*workload.result_of(each)) for each in workload.outputs
                    }
                    started.append((workload, results))
                yield batch

    for batch in pool.map(batches(), max_in_flight):
        workload, results = started[0]
        for tensor, rows in zip(workload.outputs, workload.unpacked(batch).values(), strict=True):
            first = batch.first_inference * (tensor.shape_for_users[0] if tensor.placement else 1)
            results[tensor.name][first : first + len(rows)] = rows
        if batch.first_inference + batch.inferences == workload.inferences:
            started.popleft()
            yield results


def warn_of_raw_outputs(outputs: Sequence[Tensor]) -> None:
    for tensor in outputs:
        if tensor.layout is None:
            messages.warn(f"the layout of '{tensor.name}' is unknown, so it is left as raw bytes")


def note_unscaled_outputs(outputs: Sequence[Tensor], scales: Mapping[str, float]) -> None:
    packed = (each for each in outputs if each.layout not in (DENSE, PLAIN))
    for tensor in (each for each in packed if each.is_integer and each.name not in scales):
        messages.note(
            f"'{tensor.name}' has no scale, so it stays {tensor.dtype}, in quantisation steps; "
            "--calib or --scale gives real values"
        )
