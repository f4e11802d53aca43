"""Running a loadable on a DLA core."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from dlatool.errors import DeviceError, DlatoolError, FileError, UnavailableError, about
from dlatool.formats.descriptor import TensorDescriptor
from dlatool.formats.layer_statistics import parse_layer_statistics
from dlatool.messages import counted
from dlatool.native.cuda.context import Context, Stream
from dlatool.native.cuda.errors import CudaFailure
from dlatool.native.cudla.core import Core, Cudla
from dlatool.nvdla.program import read_program
from dlatool.process import interrupts, watchdog
from dlatool.process.resources import Resources, driver_stuck, setup_limit
from dlatool.runtime.model import Model
from dlatool.runtime.session import LayerTime, plain_staging
from dlatool.tensors.layouts import describe_tensors
from dlatool.tensors.placement import Array, Buffers

# cuDLA's own timeout gets this long to report first, since it can then be cleaned up after.
_GRACE_SECONDS = 1.0
_SHORTEST_CUT_NAME = 77  # 80 bytes, less most of a character


class DlaSession:
    capacity = 1
    device_name = "DLA"

    def __init__(
        self, model: Model, core: int, device: int, timeout: float, resources: Resources
    ) -> None:
        stuck = driver_stuck(f"DLA core {core} ran the task, given {timeout:g} s")
        cudla = Cudla()
        self._context = Context(device, resources)
        _check_core(core, cudla.core_count())
        self._stream = Stream(self._context, resources)
        # Memory is freed only once the core that it was registered with is gone.
        self._memory = resources.reserve()
        self._core = Core(cudla, core, resources)
        self._on_device = _OnDevice(
            self._context, self._core, watchdog.Deadline(timeout + _GRACE_SECONDS, stuck)
        )
        self._core.set_timeout(timeout)
        with about(model.path):
            _load(self._core, model)
            self.inputs = describe_tensors(_with_full_names(self._core.inputs(), model), "input")
            self.outputs = describe_tensors(_with_full_names(self._core.outputs(), model), "output")
        sizes = [tensor.size_bytes for tensor in (*self.inputs, *self.outputs)]
        pointers = [self._context.allocate(size, self._memory) for size in sizes]
        self._registered = registered = list(map(self._core.register, pointers, sizes))
        split = len(self.inputs)
        self._input_pointers, self._output_pointers = pointers[:split], pointers[split:]
        self._task = self._core.make_task(registered[:split], registered[split:])
        self._resources = resources
        self._statistics: list[tuple[int, int, Buffers]] = []
        self._written: Sequence[Buffers] = ()  # kept alive until they are copied
        self._results = [np.zeros((1, size), np.uint8) for size in sizes[split:]]
        # Destroying a core that has work pending can crash.
        resources.defer(self._wait)

    def staging(self, runs: int) -> list[Buffers]:
        return plain_staging(self.inputs, runs)

    def write(self, buffers: Sequence[Buffers], runs: int) -> None:
        self._written = buffers
        with self._on_device:
            for pointer, buffer in zip(self._input_pointers, buffers, strict=True):
                self._stream.upload(pointer, buffer)
            for pointer, tensor in zip(self._output_pointers, self.outputs, strict=True):
                self._stream.fill(pointer, 0, tensor.size_bytes)

    def execute(self) -> None:
        with self._on_device:
            self._core.submit(self._task, self._stream.handle)
            self._wait()

    def read(self) -> list[Buffers]:
        with self._on_device:
            for result, pointer in zip(self._results, self._output_pointers, strict=True):
                self._stream.download(result, pointer)
            self._wait()
        return self._results

    def read_layers(self) -> dict[str, Array]:
        return {}

    def time_layers(self, dla_megahertz: int) -> list[LayerTime]:
        with self._on_device:
            self._statistics = self._statistics or self._statistics_buffers()
            for pointer, _, raw in self._statistics:
                self._stream.fill(pointer, 0, raw.size)
            # A task keeps statistics if it lists buffers for them after its outputs.
            inputs, outputs = (
                self._registered[: len(self.inputs)],
                self._registered[len(self.inputs) :],
            )
            task = self._core.make_task(inputs, outputs + [each[1] for each in self._statistics])
            self._core.submit(task, self._stream.handle)
            for pointer, _, raw in self._statistics:
                self._stream.download(raw, pointer)
            self._wait()
            tables = [
                self._core.statistics_as_csv(raw.tobytes(), index, dla_megahertz)
                for index, (_, _, raw) in enumerate(self._statistics)
            ]
        layers = (layer for table in tables for layer in parse_layer_statistics(table))
        return [LayerTime(name, start, end - start) for name, start, end in layers]

    def _statistics_buffers(self) -> list[tuple[int, int, Buffers]]:
        """Each one's CUDA pointer, registered pointer and host copy."""
        buffers = []
        with interrupts.held():
            for size in self._core.statistics_sizes():
                pointer = self._context.allocate(size, self._memory)
                registered = self._core.register(pointer, size, for_statistics=True)
                buffers.append((pointer, registered, np.zeros(size, np.uint8)))
            self._resources.defer(self._wait)
        if not buffers:
            raise UnavailableError(
                "this loadable has no layer statistics",
                "They need Orin, and a loadable built on JetPack 6 or later. Remove --layers.",
            )
        return buffers

    def _wait(self) -> None:
        self._stream.synchronise()
        self._core.check_last_error()


class _OnDevice:
    """Surrounds each use of a core. A generator would add microseconds to each time taken."""

    def __init__(self, context: Context, core: Core, deadline: watchdog.Deadline) -> None:
        self._context = context
        self._core = core
        self._deadline = deadline

    def __enter__(self) -> None:
        self._context.make_current()
        self._deadline.__enter__()

    def __exit__(self, _kind: object, failure: BaseException | None, _traceback: object) -> None:
        try:
            if isinstance(failure, CudaFailure):
                # CUDA knows only that the DLA faulted. cuDLA knows why.
                self._core.check_last_error()
        except DeviceError as fault:
            raise DeviceError(f"{failure}; {fault}", fault.hint) from failure
        finally:
            self._deadline.__exit__()


@contextlib.contextmanager
def open_dla(model: Model, core: int, device: int, timeout: float) -> Iterator[DlaSession]:
    with Resources(setup_limit(timeout)) as resources:
        with resources.acquiring("loading the model"):
            session = DlaSession(model, core, device, timeout, resources)
        yield session


def _load(core: Core, model: Model) -> None:
    try:
        core.load(model.data)
    except FileError as error:
        with contextlib.suppress(DlatoolError):
            read_program(model.require_loadable())
            error.hint = (
                "It is for the open NVDLA, and not for a Jetson's DLA. Use --backend cpu or gpu."
            )
        raise


def count_cores(timeout: float) -> int:
    with watchdog.Deadline(setup_limit(timeout), driver_stuck("counting the cores")):
        count = Cudla().core_count()
    _check_core(0, count)
    return count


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
