"""A loadable on a DLA core."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dlatool.errors import FileError, UnavailableError, about
from dlatool.formats.descriptor import TensorDescriptor
from dlatool.formats.layer_statistics import parse_layer_statistics
from dlatool.messages import counted
from dlatool.native import libraries
from dlatool.native.cudla.core import Core, Cudla
from dlatool.process.resources import Resources
from dlatool.process.workers import DEFAULT_TIMEOUT_SECONDS, Limit, ask_driver, driver_limit
from dlatool.runtime.model import Model
from dlatool.runtime.queues import CudaQueue
from dlatool.runtime.stages.stage import Blueprint, LayerTime, Stage, Target
from dlatool.tensors.layouts import describe_bindings, describe_tensors
from dlatool.tensors.placement import Buffers
from dlatool.tensors.ports import Ports

# cuDLA's own timeout gets this long to report first, since it can then be cleaned up after.
_GRACE_SECONDS = 0.25
_SHORTEST_CUT_NAME = 77  # 80 bytes, less most of a character


class DlaBlueprint(Blueprint):
    # Our reader has not met a loadable that TensorRT made, so cuDLA has the last word.
    is_provisional = True
    idles_between_runs = True

    def __init__(self, model: Model, target: Target) -> None:
        super().__init__(model.path, model.data, target)
        self.lock_name = f"dla{target.core}"
        self._model = model

    def ports(self) -> Ports:
        loadable = self._model.require_loadable()
        with about(self.path):
            return describe_bindings(loadable)

    def on_every_core(self) -> list[Blueprint]:
        count = ask_driver(self.timeout, "counting the cores", lambda: Cudla().core_count())
        _check_core(0, count)
        return [DlaBlueprint(self._model, replace(self.target, core=at)) for at in range(count)]

    def open_queue(self, resources: Resources) -> CudaQueue:
        # First, because on a PC that has no DLA this is the failure to report.
        libraries.load_cudla()
        return CudaQueue(self.target.device, None, resources, pins=False)

    def open(self, queue: CudaQueue, resources: Resources) -> Stage:
        return DlaStage(self._model, self.target, queue, resources)


class DlaStage(Stage):
    device_name = "DLA"

    def __init__(
        self, model: Model, target: Target, queue: CudaQueue, resources: Resources
    ) -> None:
        cudla, timeout = Cudla(), target.timeout or DEFAULT_TIMEOUT_SECONDS
        _check_core(target.core, cudla.core_count())
        self._queue, self._stream = queue, queue.stream
        self._limit = driver_limit(
            timeout + _GRACE_SECONDS,
            f"DLA core {target.core} ran the task, given {timeout:g} s",
        )
        # Memory is freed only once the core that it was registered with is gone.
        self._memory = resources.reserve()
        self._core = Core(cudla, target.core, resources)
        self._core.set_timeout(timeout)
        with about(model.path):
            _load(self._core, model)
            self.ports = Ports(
                describe_tensors(_with_full_names(self._core.inputs(), model), "input"),
                describe_tensors(_with_full_names(self._core.outputs(), model), "output"),
            )
        self._statistics: list[tuple[int, int, Buffers]] = []

    def bind(self, inputs: Sequence[int], outputs: Sequence[int], runs: int) -> None:
        input_sizes, output_sizes = ([each.size_bytes for each in side] for side in self.ports)
        self._outputs = list(zip(outputs, output_sizes, strict=True))
        self._read = list(map(self._core.register, inputs, input_sizes))
        self._written = list(map(self._core.register, outputs, output_sizes))
        self._task = self._core.make_task(self._read, self._written)

    def limit(self, runs: int) -> Limit:
        return self._limit

    def reset(self) -> None:
        for pointer, size in self._outputs:
            self._stream.fill(pointer, 0, size)

    def enqueue(self, runs: int) -> None:
        self._core.submit(self._task, self._stream.handle)

    def check(self) -> None:
        self._core.check_last_error()

    def time_layers(self, runs: int, dla_megahertz: int) -> list[LayerTime]:
        self._statistics = self._statistics or self._statistics_buffers()
        for pointer, _, raw in self._statistics:
            self._stream.fill(pointer, 0, raw.size)
        # A task keeps statistics if it lists buffers for them after its outputs.
        written = self._written + [registered for _, registered, _ in self._statistics]
        task = self._core.make_task(self._read, written)
        self._core.submit(task, self._stream.handle)
        for pointer, _, raw in self._statistics:
            self._stream.download(raw, pointer)
        self._queue.wait()
        self.check()
        tables = [
            self._core.statistics_as_csv(raw.tobytes(), index, dla_megahertz)
            for index, (_, _, raw) in enumerate(self._statistics)
        ]
        layers = (layer for table in tables for layer in parse_layer_statistics(table))
        return [LayerTime(name, start, end - start) for name, start, end in layers]

    def _statistics_buffers(self) -> list[tuple[int, int, Buffers]]:
        """Each one's CUDA pointer, registered pointer and host copy."""
        buffers = []
        for size in self._core.statistics_sizes():
            pointer = self._queue.allocate(size, self._memory)
            registered = self._core.register(pointer, size, for_statistics=True)
            buffers.append((pointer, registered, np.zeros(size, np.uint8)))
        if not buffers:
            raise UnavailableError(
                "this loadable has no layer statistics",
                "They need Orin, and a loadable built on JetPack 6 or later. Remove --layers.",
            )
        return buffers


def _load(core: Core, model: Model) -> None:
    try:
        core.load(model.data)
    except FileError as error:
        if model.is_open_format:
            error.hint = (
                "It is for the open NVDLA, and not for a Jetson's DLA. Use --backend cpu or gpu."
            )
        raise


def _check_core(core: int, count: int) -> None:
    if core >= count:
        raise UnavailableError(
            f"there is no DLA core {core}: cuDLA finds {counted(count, 'core')}",
            "Use a lower --core."
            if count
            else "`dlatool info` tells why. Orin Nano and Thor have none.",
        )


def _with_full_names(descriptors: list[TensorDescriptor], model: Model) -> list[TensorDescriptor]:
    """cuDLA cuts names at 80 bytes. The file has them whole, as calibration caches do."""
    bindings = (*model.loadable.inputs, *model.loadable.outputs) if model.loadable else ()
    restored = []
    for descriptor in descriptors:
        cut = descriptor.name.encode()
        whole = {each.tensor.name for each in bindings if each.tensor.name.encode().startswith(cut)}
        is_cut = len(cut) >= _SHORTEST_CUT_NAME and len(whole) == 1
        restored.append(replace(descriptor, name=whole.pop()) if is_cut else descriptor)
    return restored
