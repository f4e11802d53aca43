"""A model's inputs, checked and ready to be packed into device buffers a few runs at a time."""

import contextlib
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor

from dlatool import messages
from dlatool.data.preprocessing import Preprocessing
from dlatool.data.samples import ArraySamples, RawBuffer, Samples, open_samples
from dlatool.data.sources import Matches, match_sources
from dlatool.errors import FileError, UsageError
from dlatool.messages import counted, quoted
from dlatool.tensors.conversion import InputConverter
from dlatool.tensors.layouts import Tensor, pack
from dlatool.tensors.names import unknown_name
from dlatool.tensors.placement import Buffers
from dlatool.units import format_shape

# About what a core's cache holds, since packing passes over its buffer once for each channel.
_BYTES_PACKED_AT_ONCE = 1 << 20


class Feed:
    def __init__(self, tensor: Tensor, source: Samples | RawBuffer, scale: float | None) -> None:
        self.tensor = tensor
        self.source = source
        self._converter = None
        if isinstance(source, RawBuffer):
            self.count = tensor.batch
            messages.note(f"{source.label} has the size of the device buffer; passing it as it is")
            return
        self.count = source.count
        self._converter = InputConverter(tensor, scale, source.label)
        if source.channels < tensor.shape[1]:
            messages.note(f"padding {source.label} with zeros to the 4 channels of '{tensor.name}'")

    @property
    def clipped_share(self) -> float:
        return self._converter.clipped_share if self._converter else 0.0

    @property
    def image_paths(self) -> list[str]:
        return [] if isinstance(self.source, RawBuffer) else self.source.paths

    def fill(self, buffers: Buffers, first_run: int, pool: Executor | None = None) -> None:
        """Pack the samples of as many runs as `buffers` has rows. Its padding must be zero."""
        if isinstance(self.source, RawBuffer):
            buffers[...] = self.source.data
            return
        converter, batch = self._converter, self.tensor.batch
        assert converter is not None
        start = first_run * batch
        samples = self.source.read(start, min(self.count, start + len(buffers) * batch))
        step = max(1, _BYTES_PACKED_AT_ONCE // self.tensor.size_bytes)

        def pack_from(run: int) -> None:
            converted = converter.convert(samples[run * batch : (run + step) * batch])
            pack(self.tensor, converted, buffers[run : run + step])

        runs = range(0, len(buffers), step)
        list(pool.map(pack_from, runs) if pool and len(runs) > 1 else map(pack_from, runs))

    def report(self) -> None:
        if self._converter:
            self._converter.report()


def open_feeds(
    tensors: Sequence[Tensor],
    arguments: Sequence[str],
    scales: Mapping[str, float],
    layout: str | None,
    preprocessing: Preprocessing,
    stack: contextlib.ExitStack,
) -> list[Feed]:
    matches = match_sources(arguments, [tensor.name for tensor in tensors], "--input", stack)
    _check_complete(matches, tensors)
    sources = [
        open_samples(matches.sources[tensor.name], tensor, layout, preprocessing)
        for tensor in tensors
    ]
    has_images = not all(isinstance(source, ArraySamples | RawBuffer) for source in sources)
    if preprocessing != Preprocessing() and not has_images:
        raise UsageError(
            "--mean, --std, --bgr and --resize apply to images, and no input is an image",
            "Remove them: arrays are used as they are.",
        )
    feeds = [
        Feed(tensor, source, scales.get(tensor.name))
        for tensor, source in zip(tensors, sources, strict=True)
    ]
    _check_counts(feeds)
    return feeds


def _check_complete(matches: Matches, tensors: Sequence[Tensor]) -> None:
    names = [tensor.name for tensor in tensors]
    if matches.unknown_names:
        raise unknown_name(matches.unknown_names[0], "input", names)
    missing = [name for name in names if name not in matches.sources]
    for path, extra in matches.extra_arrays.items():
        if missing:
            raise FileError(
                f"{path} does not match the model's inputs. "
                f"Missing: {quoted(missing)}. Extra: {quoted(extra)}",
                "Key the arrays by tensor name, or give the others with --input NAME=FILE.",
            )
        if extra:
            messages.warn(f"{path} has arrays that are not used: {quoted(extra)}")
    if missing:
        listed = (f"'{each.name}' ({format_shape(each.shape)} {each.dtype})" for each in tensors)
        raise UsageError(
            f"no data for {quoted(missing)}. The model's inputs are {', '.join(listed)}",
            "Give --input FILE." if len(names) == 1 else "Give --input NAME=FILE for each.",
        )


def _check_counts(feeds: Sequence[Feed]) -> None:
    for feed in feeds[1:]:
        if feed.count * feeds[0].tensor.batch != feeds[0].count * feed.tensor.batch:
            raise FileError(
                f"{feeds[0].source.label} has {counted(feeds[0].count, 'sample')}, "
                f"but {feed.source.label} has {feed.count:,}",
                "Give every input the same number of batches.",
            )
