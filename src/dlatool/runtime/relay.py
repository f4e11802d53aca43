"""Giving a second model the very samples that the first is given, as they pass."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from dlatool import messages
from dlatool.data.datasets import Dataset
from dlatool.errors import FileError
from dlatool.runtime.feeds import Feed
from dlatool.runtime.workloads import Workload
from dlatool.tensors.packing import unpack
from dlatool.tensors.pairing import pair_tensors
from dlatool.tensors.placement import Array
from dlatool.tensors.ports import PLAIN, Ports, Tensor, without_unit_axes
from dlatool.units import format_shape


class Relay:
    """The second model's `workload` calls `advance` whenever it is short of samples."""

    def __init__(
        self, first: Workload, path: str, ports: Ports, scales: Mapping[str, float]
    ) -> None:
        self.advance: Callable[[], object] = lambda: None
        self._scales, given = scales, [feed.tensor for feed in first.feeds]
        self._allow_clipping = any(feed.allow_clipping for feed in first.feeds)
        pairs = pair_tensors(given, ports.inputs)
        if not len(pairs) == len(given) == len(ports.inputs):
            ours, theirs = (
                messages.quoted(each.name for each in side) for side in (given, ports.inputs)
            )
            raise FileError(
                f"the inputs are {ours}, and those of {path} are {theirs}",
                "Give a reference with the same inputs.",
            )
        self._passed = {
            pairs[feed.tensor.name].name: _Passed(self, feed, pairs[feed.tensor.name], path, scales)
            for feed in first.feeds
        }
        self.workload = self.for_ports(ports)

    def for_ports(self, ports: Ports) -> Workload:
        """The device may lay them out otherwise than the file said."""
        feeds = [
            Feed(each, self._passed[each.name], self._scales.get(each.name), self._allow_clipping)
            for each in ports.inputs
        ]
        return Workload(feeds, ports.outputs, self._scales)

    def give(self, piece: Sequence[Array]) -> None:
        """What the first model's feeds have read."""
        for passed, samples in zip(self._passed.values(), piece, strict=True):
            passed.give(samples)


class _Passed(Dataset):
    is_sequential = True

    def __init__(
        self, relay: Relay, feed: Feed, wanted: Tensor, path: str, scales: Mapping[str, float]
    ) -> None:
        self._relay, self._feed = relay, feed
        self._waiting: deque[Array] = deque()
        self.label, self.count = f"{feed.source.label}, for {path}", feed.count
        self._channels_kept, self._sample_shape = _fitted(feed, wanted.as_given, path)
        self.channels = (*self._sample_shape, 1)[0]
        self._is_unscaled = _is_unscaled(feed.tensor, feed.scale)
        if self._is_unscaled and not _is_unscaled(wanted, scales.get(wanted.name)):
            raise FileError(
                f"'{feed.tensor.name}' has no scale, so {path} cannot be given its values",
                "Give --calib FILE or --scale VALUE.",
            )

    def give(self, samples: Array) -> None:
        feed = self._feed
        if feed.tensor.layout == PLAIN and not feed.dataset:
            samples = unpack(feed.tensor, samples)
        elif feed.tensor.layout != PLAIN:
            samples = feed.in_real_values(samples)
        samples = samples.astype(np.int64) if self._is_unscaled else samples
        samples = samples[:, : self._channels_kept] if self._channels_kept else samples
        self._waiting.extend(samples.reshape(-1, *self._sample_shape))

    def read(self, start: int, stop: int) -> Array:
        while len(self._waiting) < stop - start:
            self._relay.advance()
        return np.stack([self._waiting.popleft() for _ in range(start, stop)])


def _is_unscaled(tensor: Tensor, scale: float | None) -> bool:
    return tensor.layout != PLAIN and tensor.is_integer and scale is None


def _fitted(feed: Feed, wanted: Tensor, path: str) -> tuple[int | None, tuple[int, ...]]:
    """How many channels to keep, if the others are an image's padding, and a sample's shape."""
    given = feed.shape_as_read[1:]
    shapes = [(each, *wanted.shape[2:]) for each in wanted.channel_counts] or [()]
    fewer = [each for each in feed.tensor.as_given.channel_counts[1:] if given[0] == 4]
    for kept in (None, *fewer):
        for shape in shapes if feed.tensor.placement and wanted.placement else ():
            if without_unit_axes((kept, *given[1:]) if kept else given) == without_unit_axes(shape):
                return kept, shape
    raise FileError(
        f"a sample of '{feed.tensor.name}' is {format_shape(given)}, and one of "
        f"'{wanted.name}' in {path} is {format_shape(wanted.shape[1:])}",
        "Give a reference with the same inputs, or its outputs from `dlatool run -o`.",
    )
