"""`load`, and the model that it gives."""

import contextlib
import weakref
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from types import TracebackType

import numpy as np

from dlatool.api import keywords
from dlatool.api.calls import explaining, path_of, read_keywords
from dlatool.api.keywords import Path, Unpack
from dlatool.api.samples import Samples, source_of
from dlatool.data.listing import warn_of_order
from dlatool.errors import DlatoolError, UsageError
from dlatool.messages import quoted
from dlatool.options.running import BACKEND, CONVERSION, CORE
from dlatool.options.values import ALL_CORES
from dlatool.process.locks import DeviceLock
from dlatool.runtime.runner import NO_LOCK, Lock
from dlatool.runtime.shortcut import Shortcut, has_shortcut
from dlatool.runtime.stages.base import StageSpec
from dlatool.runtime.workloads import Workload, note_unscaled_outputs, stream, warn_of_raw_outputs
from dlatool.service.planning.inputs import workload_of
from dlatool.service.planning.model_options import ModelOptions
from dlatool.service.planning.plan import Plan
from dlatool.service.planning.specs import choose_spec
from dlatool.tensors.names import find_name, unknown_name
from dlatool.tensors.placement import Array
from dlatool.tensors.ports import Tensor

Inputs = Samples | Mapping[str, Samples]


@dataclass(frozen=True, slots=True)
class Port:
    """An input or output of a model."""

    name: str
    shape: tuple[int, ...]  # NCHW, of one batch
    dtype: str | None  # as the device stores it
    scale: float | None  # of an integer tensor, if one was given


class Model:
    """A loaded model, from `load`. Any thread may use it, and several may at once.

    `inputs` and `outputs` describe its tensors. `backend`, `emulated` and `simulated` say
    where and how it runs.
    """

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    backend: str
    emulated: bool
    simulated: str | None

    def __init__(self, model_options: ModelOptions) -> None:
        spec, self._options = choose_spec(model_options), model_options.inputs
        if spec.own_inputs is not None:
            raise UsageError(
                f"{model_options.model} is device code", "Launch a kernel with dlatool.run."
            )
        self.backend, self.emulated = spec.target.backend, spec.emulated
        self.simulated, self._recorded = spec.simulated, spec.recorded
        calib, scales = self._options.calib, self._options.scale
        plan = Plan(spec, model_options.reads, lambda ports: spec.scales(ports, calib, scales))
        self._held = contextlib.ExitStack()
        with contextlib.ExitStack() as unless_loaded:
            unless_loaded.push(self._held)
            is_on_all = model_options.where.core == ALL_CORES
            self._pool, self._scales = plan.open_pool(
                self._held, is_on_all, partial(_lock_for, self._held)
            )
            self.inputs, self.outputs = (tuple(map(self._port, side)) for side in self._pool.ports)
            warn_of_raw_outputs(self._pool.ports.outputs)
            note_unscaled_outputs(self._pool.ports.outputs, self._scales)
            unless_loaded.pop_all()
        # Left to the interpreter's very end, it would wait for a thread that no longer runs.
        weakref.finalize(self, _close_forgotten, self._held)
        self._names, self._is_closed = [port.name for port in self.inputs], False
        self._shortcut: tuple[object, Shortcut | None] = None, None

    def __enter__(self) -> "Model":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        raised: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._is_closed = True
        self._held.__exit__(kind, raised, traceback)

    def close(self) -> None:
        """Release the device. Arrays that it has returned stay valid."""
        self.__exit__(None, None, None)

    def run(self, inputs: Inputs) -> dict[str, Array]:
        """Run any number of samples, and return a new NCHW array for each output, by name.

        `inputs` is an array, the path of anything that `dlatool run --input` takes, or a mapping
        of those by input name. It is converted as `dlatool run` converts.
        """
        named = self._by_name(inputs)
        arrays = [each for each in named.values() if type(each) is np.ndarray]
        signature = [(each.shape, each.dtype) for each in arrays]
        known, shortcut = self._shortcut
        if shortcut and signature == known:
            return shortcut.run(arrays)
        with explaining, contextlib.ExitStack() as files:
            workload = self._workload(named, files)
            (outputs,) = stream(self._pool, [workload])
        if len(arrays) == len(named) and has_shortcut(workload):
            self._shortcut = signature, Shortcut(self._pool.first, workload)
        return outputs

    def map(self, batches: Iterable[Inputs]) -> Iterator[dict[str, Array]]:
        """`run` each item in order, preparing the next while the device works on the last.

        It therefore takes one item more than it has given results for, and two more for each
        further core.
        """
        if isinstance(batches, str | Mapping) or not isinstance(batches, Iterable):
            raise UsageError("`map` takes an iterable of inputs", "Give a list, or use `run`.")
        return stream(self._pool, self._workloads(batches))

    def _workloads(self, batches: Iterable[Inputs]) -> Iterator[Workload]:
        for inputs in batches:
            with contextlib.ExitStack() as files:
                with explaining:
                    workload = self._workload(self._by_name(inputs), files)
                yield workload

    def _workload(self, named: Mapping[str, Samples], files: contextlib.ExitStack) -> Workload:
        sources = {
            name: source_of(samples, name, f"the array for '{name}'", files, "--input", self._names)
            for name, samples in named.items()
        }
        ports = self._pool.ports
        workload = workload_of(sources, ports, self._options, self._scales, self._recorded)
        if workload.named:
            warn_of_order(workload.named.listing)
        return workload

    def _by_name(self, inputs: Inputs) -> Mapping[str, Samples]:
        """In the order of the model's inputs."""
        names = self._names
        if self._is_closed:
            raise UsageError("the model is closed", "Load it again.")
        # An array is asked about first, since asking about a Mapping is slow.
        if isinstance(inputs, np.ndarray) or not isinstance(inputs, Mapping):
            if len(names) != 1:
                raise UsageError(f"the model's inputs are {quoted(names)}", "Give {name: array}.")
            return {names[0]: inputs}
        if list(inputs) == names:
            return inputs
        named = {}
        for given, samples in inputs.items():
            if (name := find_name(str(given), names)) is None:
                raise unknown_name(given, "input", names)
            named[name] = samples
        if missing := [name for name in names if name not in named]:
            raise UsageError(f"no data for {quoted(missing)}", "Give an array for each input.")
        return {name: named[name] for name in names}

    def _port(self, tensor: Tensor) -> Port:
        return Port(
            tensor.name, tensor.shape_for_users, tensor.dtype, self._scales.get(tensor.name)
        )


def _close_forgotten(held: contextlib.ExitStack) -> None:
    with contextlib.suppress(DlatoolError):
        held.close()


def _lock_for(held: contextlib.ExitStack, core: StageSpec) -> Lock:
    """Locked only while it works, or a benchmark would wait for every model that is loaded."""
    if not core.lock_names:
        return NO_LOCK
    return held.enter_context(contextlib.closing(DeviceLock(core.lock_names, exclusive=False)))


def load(model: Path, **options: Unpack[keywords.Load]) -> Model:
    """Load a loadable, an ONNX model or a pipeline, on the backend that `dlatool run` would choose.

    Use it in a `with` block, or `close` it. A run that outlasts `timeout` seconds raises `Error`,
    even if the driver never returns.
    """
    with explaining:
        return Model(
            ModelOptions.of(path_of(model), read_keywords(options, (*CONVERSION, *BACKEND, CORE)))
        )
