"""From a loadable to the graph that the emulators run."""

from dataclasses import replace

from dlatool.errors import UnavailableError, about
from dlatool.formats.binary import FormatError
from dlatool.formats.loadable import Binding, Loadable
from dlatool.nvdla import fuse
from dlatool.nvdla.builder import GraphBuilder
from dlatool.nvdla.graph import Convolution, LayerGraph
from dlatool.nvdla.hardware import CONFIGURATIONS, detect_hardware
from dlatool.nvdla.lower_conv import lower_conv
from dlatool.nvdla.lower_cpu_task import lower_cpu_operation
from dlatool.nvdla.lower_engines import lower_bdma, lower_cdp, lower_pdp, lower_rubik
from dlatool.nvdla.lower_sdp import lower_sdp
from dlatool.nvdla.program import Operation, read_program
from dlatool.nvdla.records import Bdma, Cdp, Conv, Pdp, Rubik, Sdp
from dlatool.nvdla.row_slices import join_row_slices
from dlatool.nvdla.steps import LayerValue
from dlatool.tensors.layouts import describe_bindings
from dlatool.tensors.placement import Placement
from dlatool.units import format_bytes

MAX_MEMORY_BYTES = 2 << 30
MAX_MULTIPLY_ADDS = 1 << 40
MAX_WEIGHTS = 1 << 30


def lower(
    loadable: Loadable, configuration: str | None = None, every_layer: bool = False
) -> LayerGraph:
    """Turn a loadable into a graph of layers.

    With `every_layer`, nothing is fused and each operation's output is kept as a tap.
    """
    _check_memory(loadable)
    operations = read_program(loadable)
    if configuration:
        hardware = CONFIGURATIONS[configuration]
    else:
        hardware = detect_hardware(loadable, operations)
    inputs, outputs = describe_bindings(loadable, hardware.atom_bytes)
    builder = GraphBuilder(loadable, hardware)
    input_values = tuple(_bind_input(builder, binding) for binding in loadable.inputs)
    taps = {}
    budget = _Budget()
    if not every_layer:
        operations = tuple(join_row_slices(operations, hardware.atom_bytes))
    for operation in operations:
        builder.label = operation.name
        with about(f"operation {operation.name}"):
            result = _lower_operation(builder, operation)
        budget.charge(builder)
        if every_layer and result is not None:
            taps[operation.name] = result
    builder.label = "output"
    output_values = tuple(_read_output(builder, binding) for binding in loadable.outputs)
    graph = LayerGraph(
        inputs=tuple(
            replace(tensor, is_padded_grey=builder.image_lanes[binding.address.memory_id] == {0})
            for tensor, binding in zip(inputs, loadable.inputs, strict=True)
        ),
        outputs=outputs,
        input_values=input_values,
        output_values=output_values,
        layers=tuple(builder.layers),
        labels=builder.labels,
        taps=taps,
        caveats=tuple(builder.caveats),
    )
    graph = fuse.without_idle_crops(graph)
    graph = fuse.without_unused_layers(graph)
    return fuse.fuse_pointwise(graph)


class _Budget:
    """Stops a network that is too large while it is still cheap to stop."""

    def __init__(self) -> None:
        self._layers_seen = 0
        self._multiply_adds = 0
        self._weights = 0

    def charge(self, builder: GraphBuilder) -> None:
        for layer in builder.layers[self._layers_seen :]:
            if isinstance(layer, Convolution):
                self._multiply_adds += layer.multiply_adds
                self._weights += layer.weights.size
        self._layers_seen = len(builder.layers)
        if self._multiply_adds > MAX_MULTIPLY_ADDS or self._weights > MAX_WEIGHTS:
            raise UnavailableError(
                f"the network is over the emulators' limits of {MAX_MULTIPLY_ADDS:,} multiply-adds "
                f"and {MAX_WEIGHTS:,} weights"
            )


def _check_memory(loadable: Loadable) -> None:
    declared = sum(memory.size for memory in loadable.memories.values())
    if declared > MAX_MEMORY_BYTES:
        raise UnavailableError(
            f"the loadable declares {format_bytes(declared)} of memory; "
            f"the emulators' limit is {format_bytes(MAX_MEMORY_BYTES)}"
        )


def _buffer_of(binding: Binding) -> Placement:
    return Placement.flat(binding.address.offset, binding.tensor.size)


def _bind_input(builder: GraphBuilder, binding: Binding) -> LayerValue:
    value = LayerValue.of((binding.tensor.size, 1, 1), "uint8")
    with about(f"input '{binding.tensor.name}'"):
        builder.memory_at(binding.address).write(_buffer_of(binding), value)
    return value


def _read_output(builder: GraphBuilder, binding: Binding) -> LayerValue:
    memory = builder.memory_at(binding.address)
    with about(f"output '{binding.tensor.name}'"):
        if not memory.is_written(_buffer_of(binding)):
            raise FormatError("damaged: no operation writes this output")
        return memory.read(_buffer_of(binding))


def _lower_operation(builder: GraphBuilder, operation: Operation) -> LayerValue | None:
    match record := operation.record:
        case Conv():
            return lower_conv(builder, operation, record)
        case Sdp():
            return lower_sdp(builder, operation, record)
        case Pdp():
            return lower_pdp(builder, operation, record)
        case Cdp():
            return lower_cdp(builder, operation, record)
        case Rubik():
            return lower_rubik(builder, operation, record)
        case Bdma():
            lower_bdma(builder, operation, record)
            return None
        case _:
            return lower_cpu_operation(builder, operation, record)
