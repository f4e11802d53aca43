"""The view of `dlatool inspect-module` for a loadable."""

from rich.console import RenderableType

from dlatool.messages import counted
from dlatool.nvdla.summary import LayerSummary
from dlatool.service.inspect_module.loadable import (
    LoadableReport,
    MemoryFacts,
    TaskFacts,
    TensorFacts,
)
from dlatool.service.render.tables import Cell, facts, number, table, text, to_text
from dlatool.units import format_bytes, format_shape


def render(report: LoadableReport, with_layers: bool, details: bool = False) -> str:
    versions = [f"format {report.version}"] if report.version else []
    versions += [f"compiler {report.compiler_version}"] if report.compiler_version else []
    versions += [f"open NVDLA, {report.nvdla_config}"] if report.nvdla_config else []
    overview = facts(
        [
            ("File", f"{report.path} ({format_bytes(report.size_bytes)})"),
            ("Kind", ", ".join(["loadable", *versions])),
            ("SHA-256", report.sha256),
            ("Backends", ", ".join(report.backends) or "none"),
            ("Emulation", report.not_emulated_because and f"no: {report.not_emulated_because}"),
            ("Memory", _memory(report.memory) if report.memory else None),
            ("Pools", _pools(report.memory) if report.memory else None),
            ("Tasks", ", ".join(map(_task, report.tasks)) if report.tasks else None),
            ("Work", f"{report.multiply_adds:,} multiply-adds" if report.multiply_adds else None),
        ]
    )
    tensors = tensor_table(
        [*(("in", each) for each in report.inputs), *(("out", each) for each in report.outputs)]
    )
    return to_text([overview, tensors, _layers(report.layers) if with_layers else None])


def tensor_table(tensors: list[tuple[str, TensorFacts]]) -> RenderableType | None:
    """Each comes with its direction."""
    return table(
        ["", "Tensor", "Shape", "Type", "Layout", ">Bytes", ">Padding", ">Scale"],
        [_tensor(direction, tensor) for direction, tensor in tensors],
    )


def _memory(memory: MemoryFacts) -> str:
    return (
        f"{format_bytes(memory.dram_bytes)} DRAM, {format_bytes(memory.sram_bytes)} SRAM; "
        f"weights take {format_bytes(memory.weight_bytes)}"
    )


def _pools(memory: MemoryFacts) -> str | None:
    return ", ".join(f"{name} {format_bytes(n)}" for name, n in memory.pool_bytes.items()) or None


def _task(task: TaskFacts) -> str:
    kind = task.kind or "unknown"
    return f"{kind} ({counted(task.operations, 'operation')})" if task.operations else kind


def _tensor(direction: str, tensor: TensorFacts) -> list[Cell]:
    return [
        direction,
        tensor.name,
        format_shape(tensor.shape),
        tensor.dtype or "unknown",
        tensor.layout or "unknown",
        number(tensor.size_bytes),
        number(tensor.padding_bytes),
        number(tensor.scale),
    ]


def _layers(layers: list[LayerSummary] | None) -> RenderableType | None:
    if not layers:
        return text("The file does not tell its layers.")
    if not any(layer.operation for layer in layers):
        return table(["Layer"], ([layer.name] for layer in layers))
    return table(
        ["Layer", "Operation", ">Input", ">Output", ">Multiply-adds"],
        (
            [
                layer.name,
                layer.operation,
                format_shape(layer.input_shape) if layer.input_shape else None,
                format_shape(layer.output_shape) if layer.output_shape else None,
                number(layer.multiply_adds or None),
            ]
            for layer in layers
        ),
    )
