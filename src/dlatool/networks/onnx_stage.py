"""An ONNX model as a stage, on the host's processor."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from dlatool import messages
from dlatool.errors import DeviceError, UnavailableError
from dlatool.native.board.offline_cores import why_onnx_runtime_aborts
from dlatool.native.board.processor import processor_name
from dlatool.native.board.sysroot import Sysroot
from dlatool.networks.graph import Shape, needed_for
from dlatool.networks.output_kinds import class_count, is_probability
from dlatool.networks.quantisation.rounding import RoundingSession, overflow_message
from dlatool.networks.quantisation.simulation import Simulation, activations_of
from dlatool.networks.reading import Network
from dlatool.networks.sessions import OrtSession
from dlatool.process.resources import Resources
from dlatool.process.workers import Limit
from dlatool.runtime.queues import HostQueue, Queue
from dlatool.runtime.stages.base import ExecutionTarget, Stage, StageSpec
from dlatool.tensors.placement import Array, Buffers
from dlatool.tensors.ports import DTYPES, Ports, Tensor, plain_tensor
from dlatool.tensors.scales import ScaleArgument
from dlatool.units import format_shape

_MAX_RUNS = 32
_MAX_BYTES_AT_ONCE = 1 << 20
_CUT_BEFORE_IT = "Export it without the step that decides that, such as NMS, and do it in Python."


class OnnxSpec(StageSpec):
    kind = "an ONNX model"
    is_on_host = True

    def __init__(
        self,
        network: Network,
        target: ExecutionTarget,
        simulation: Simulation | None = None,
        outputs: Sequence[str] = (),
    ) -> None:
        """`outputs` are tensors to give in place of its own."""
        super().__init__(network.path, network.data, target)
        self.timeout, self.lock_names, self.reads = target.timeout, [], network.weight_files
        self.network, self.simulation, graph = network, simulation, network.graph
        self.simulated = "int8" if graph.is_quantised else None
        if simulation:
            self.simulated, self.unscaled = simulation.precision, simulation.unscaled
        self._overflows: list[str] = []
        self.outputs = list(dict.fromkeys(outputs or graph.outputs))
        taps = activations_of(graph) if target.every_layer else []
        taps = [name for name in taps if name not in graph.inputs and graph.elements(name)]
        self.layers = {name: shape[0] for name in taps if (shape := graph.shape(name))}
        self.inputs = tuple(map(self._input_port, graph.inputs))
        self.results = list(dict.fromkeys((*self.outputs, *self.layers)))

    @cached_property
    def session(self) -> OrtSession | RoundingSession:
        if self.simulation:
            return RoundingSession(self.path, self.simulation, self.results)
        graph = self.network.graph
        nodes = needed_for(self.results, graph.working_nodes)
        model = graph.model_of(nodes, graph.inputs, self.results)
        # The optimiser would turn a quantised model into integer kernels, which round otherwise.
        return OrtSession(self.path, model, optimises=not graph.is_quantised)

    def run(self, inputs: Mapping[str, Array]) -> list[Any]:
        """One run's `results`."""
        if isinstance(self.session, OrtSession):
            return self.session.run(inputs)
        outputs, overflowed = self.session.run(inputs)
        if overflowed and not self._overflows:
            self._overflows.append(overflow_message(self.network.graph, overflowed))
            messages.warn(self._overflows[0])
        return outputs

    def is_probability(self, output: str) -> bool:
        return is_probability(self.network.graph, output)

    def class_count(self, output: str) -> int | None:
        return class_count(self.network.graph, output)

    def faults(self) -> list[str]:
        return self._overflows

    def ports(self) -> Ports:
        return self._ports

    def scales(
        self, ports: Ports, calib: str | None, given: Sequence[ScaleArgument]
    ) -> dict[str, float]:
        """Its ports have none. A cache is for the simulation."""
        return {}

    def build(self) -> None:
        _ = self.session

    def verify(self) -> None:
        """Inspecting must work on a board where ONNX Runtime cannot. Running is refused there."""
        if not why_onnx_runtime_aborts(Sysroot()):
            self.build()

    def open_queue(self, resources: Resources) -> HostQueue:
        return HostQueue()

    def open(self, queue: Queue, resources: Resources) -> Stage:
        return OnnxStage(self, queue)

    def arrays_in(self, buffers: Sequence[Buffers]) -> dict[str, Array]:
        """One run's inputs, as the model takes them."""
        graph = self.network.graph
        return {
            name: buffer.view(np.dtype(graph.dtype(name))).reshape(graph.known_shape(name))
            for name, buffer in zip(graph.inputs, buffers, strict=True)
        }

    @cached_property
    def _ports(self) -> Ports:
        graph = self.network.graph
        inputs = self.inputs
        if all(graph.shape(name) is not None for name in self.outputs):
            kinds = [(graph.shape(name), graph.dtype(name)) for name in self.outputs]
        else:
            # What inference cannot tell, a run can. Each later run is held to it.
            zeros = self.arrays_in([np.zeros(each.size_bytes, np.uint8) for each in inputs])
            kinds = [
                (each.shape, each.dtype.name) if isinstance(each, np.ndarray) else (None, None)
                for each in self.run(zeros)
            ]
        pairs = zip(self.outputs, kinds, strict=False)
        return Ports(inputs, tuple(self._port(name, *kind) for name, kind in pairs))

    def _input_port(self, name: str) -> Tensor:
        graph = self.network.graph
        port = self._port(name, graph.shape(name), graph.dtype(name))
        if self.simulation:
            return replace(port, rounding=self.simulation.rounding_of(name))
        return port

    def _port(self, name: str, shape: Shape | None, dtype: str | None) -> Tensor:
        if shape is None or dtype is None or dtype not in DTYPES:
            raise UnavailableError(
                f"{self.path}: '{name}' is {dtype or 'no tensor'}, and only arrays of numbers can "
                "go in or out",
                "Export it with float or integer tensors.",
            )
        if 0 in shape:
            raise UnavailableError(
                f"{self.path}: the shape of '{name}' depends on the data", _CUT_BEFORE_IT
            )
        return plain_tensor(name, shape or (1,), dtype)


class OnnxStage(Stage):
    """It copies its buffers through the queue, so that it can follow a DLA or a kernel."""

    def __init__(self, spec: OnnxSpec, queue: Queue) -> None:
        self.ports, self.device_name = spec.ports(), processor_name()
        self._spec, self._queue = spec, queue
        run_bytes = sum(tensor.size_bytes for side in self.ports for tensor in side)
        fitting = 1 if spec.layers else _MAX_BYTES_AT_ONCE // run_bytes
        self.capacity = max(1, min(_MAX_RUNS, fitting))
        self._layers: dict[str, Array] = {}

    def bind(self, inputs: Sequence[Any], outputs: Sequence[Any], inferences: int) -> None:
        self._inputs, self._outputs = inputs, outputs
        self._given, self._made = (
            [np.empty((inferences, tensor.size_bytes), np.uint8) for tensor in side]
            for side in self.ports
        )

    def limit(self, inferences: int) -> Limit:
        timeout = self._spec.timeout
        too_slow = DeviceError("timed out in ONNX Runtime", "Raise or remove --timeout.")
        return Limit(timeout and timeout * inferences, too_slow)

    def enqueue(self, inferences: int) -> None:
        spec = self._spec
        for rows, buffer in zip(self._given, self._inputs, strict=True):
            self._queue.download(rows[:inferences], buffer)
        self._queue.wait()
        for run in range(inferences):
            arrays = spec.run(spec.arrays_in([each[run] for each in self._given]))
            self._keep(dict(zip(spec.results, arrays, strict=True)), run)
        for rows, buffer in zip(self._made, self._outputs, strict=True):
            self._queue.uploader(buffer, rows[:inferences])()

    def collect(self, inferences: int) -> dict[str, Array]:
        return self._layers

    def _keep(self, results: Mapping[str, Array], run: int) -> None:
        for tensor, rows in zip(self.ports.outputs, self._made, strict=True):
            array = np.atleast_1d(results[tensor.name])
            if array.shape != tensor.shape:
                raise UnavailableError(
                    f"the shape of '{tensor.name}' depends on the data: it was "
                    f"{format_shape(tensor.shape)}, and is {format_shape(array.shape)}",
                    _CUT_BEFORE_IT,
                )
            rows[run].view(np.dtype(tensor.dtype))[...] = array.ravel()
        self._layers = {name: results[name] for name in self._spec.layers}
