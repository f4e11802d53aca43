"""Converting a tensor between stages on the host, and what the GPU's way shares with that."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from dlatool.process.resources import Resources
from dlatool.runtime.pipeline.wiring import Conversion
from dlatool.runtime.queues import Queue
from dlatool.tensors.conversion import converter_for, dequantised
from dlatool.tensors.packing import pack, unpack


class StageConverter(ABC):
    def __init__(self, conversion: Conversion, allow_clipping: bool) -> None:
        self.conversion, target = conversion, conversion.target
        label = f"'{target.name}'"
        self._packer = converter_for(target.tensor, target.scale or 1, label, allow_clipping)

    @abstractmethod
    def bind(self, source: Any, target: Any, inferences: int, resources: Resources) -> None: ...

    @abstractmethod
    def enqueue(self, inferences: int) -> None: ...

    def report(self, inferences: int) -> None:
        """After a wait, tell of the values that did not fit."""
        self._packer.warn_if_worse()


class HostConverter(StageConverter):
    """For a queue with nothing pending. Even NvSci's buffers are copied, as they are not cached."""

    def __init__(self, conversion: Conversion, allow_clipping: bool, queue: Queue) -> None:
        super().__init__(conversion, allow_clipping)
        self._queue = queue

    def bind(self, source: Any, target: Any, inferences: int, resources: Resources) -> None:
        self._source, self._target = source, target
        self._given = np.empty((inferences, self.conversion.source.tensor.size_bytes), np.uint8)
        self._made = np.zeros((inferences, self.conversion.target.tensor.size_bytes), np.uint8)

    def enqueue(self, inferences: int) -> None:
        source, target = self.conversion.source, self.conversion.target
        given, made = self._given[:inferences], self._made[:inferences]
        self._queue.download(given, self._source)
        self._queue.wait()
        values = dequantised(unpack(source.tensor, given), source.scale).astype(np.float32)
        values = values.reshape(-1, *self.conversion.shape[1:])
        if target.tensor.input_format:
            values = target.tensor.input_format.apply(values)
        pack(target.tensor, self._packer.convert(values), made)
        self._queue.uploader(self._target, made)()
