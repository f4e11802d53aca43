"""Defines how a tensor is converted between stages, and does that on the host."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from dlatool.process.resources import Resources
from dlatool.runtime.pipeline.wiring import Conversion
from dlatool.runtime.queues import Queue
from dlatool.tensors.conversion import converter_for, dequantise
from dlatool.tensors.packing import pack, unpack


class StageConverter(ABC):
    """Carries out one `Conversion`, and counts the values that its target cannot hold."""

    def __init__(self, conversion: Conversion, allow_clipping: bool) -> None:
        self.conversion = conversion
        target = conversion.target
        label = f"'{target.name}'"
        self._input_converter = converter_for(
            target.tensor, target.scale or 1, label, allow_clipping
        )

    @abstractmethod
    def bind(self, source: Any, target: Any, inferences: int, resources: Resources) -> None:
        """Take the queue's two buffers, which have room for that many inferences."""

    @abstractmethod
    def enqueue(self, inferences: int) -> None:
        """Enqueue the conversion of that many inferences."""

    def report(self, inferences: int) -> None:
        """After a wait, warn of or refuse the values that did not fit."""
        self._input_converter.warn_if_worse()


class HostConverter(StageConverter):
    """Converts with NumPy. Its queue must have nothing pending.

    Even NvSci's buffers are copied to the host first, because they are not cached.
    """

    def __init__(self, conversion: Conversion, allow_clipping: bool, queue: Queue) -> None:
        super().__init__(conversion, allow_clipping)
        self._queue = queue

    def bind(self, source: Any, target: Any, inferences: int, resources: Resources) -> None:
        self._source = source
        self._target = target
        source_bytes = self.conversion.source.tensor.size_bytes
        target_bytes = self.conversion.target.tensor.size_bytes
        self._host_source = np.empty((inferences, source_bytes), np.uint8)
        self._host_target = np.zeros((inferences, target_bytes), np.uint8)

    def enqueue(self, inferences: int) -> None:
        source = self.conversion.source
        target = self.conversion.target
        host_source = self._host_source[:inferences]
        host_target = self._host_target[:inferences]
        self._queue.download(host_source, self._source)
        self._queue.wait()
        values = dequantise(unpack(source.tensor, host_source), source.scale).astype(np.float32)
        values = values.reshape(-1, *self.conversion.shape[1:])
        if target.tensor.input_format:
            values = target.tensor.input_format.apply(values)
        pack(target.tensor, self._input_converter.convert(values), host_target)
        upload = self._queue.uploader(self._target, host_target)
        upload()
