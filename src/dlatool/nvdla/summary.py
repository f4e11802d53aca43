"""An operation in words and figures, for people."""

import math
from dataclasses import dataclass

from dlatool.nvdla.program import Operation
from dlatool.nvdla.records import FEATURE_FORMAT, Bdma, Cdp, Conv, Pdp, Rubik, Sdp, SdpStage
from dlatool.units import format_shape

_SCOPES = {0: "layer", 1: "channel", 2: "element"}
_FUNCTIONS = {0: "max", 1: "min", 2: "add", 3: "equal"}
_ACTIVATIONS = {1: "relu", 2: "look-up", 3: "prelu"}
_POOLING = {0: "average", 1: "max", 2: "min"}
_RUBIK = {0: "contract", 1: "split", 2: "merge"}


@dataclass(frozen=True, slots=True)
class LayerSummary:
    """Describes one operation, for `inspect-module --layers`."""

    name: str
    engine: str | None = None
    operation: str | None = None
    dtype: str | None = None
    input_shape: tuple[int, ...] | None = None
    output_shape: tuple[int, ...] | None = None
    multiply_adds: int | None = None


def summarise(operation: Operation) -> LayerSummary:
    record = operation.record
    if isinstance(record, Bdma):
        copied = sum(math.prod(source.shape) for source, _ in record.transfers)
        return LayerSummary(
            operation.name, operation.engine, f"copy {copied:,} bytes", multiply_adds=0
        )
    return LayerSummary(
        name=operation.name,
        engine=operation.engine,
        operation=_words(operation),
        dtype=record.dtype,
        input_shape=record.source.shape,
        output_shape=record.destination.shape,
        multiply_adds=_multiply_adds(record) if isinstance(record, Conv) else 0,
    )


def _words(operation: Operation) -> str:
    match record := operation.record:
        case Conv():
            words = f"{format_shape(_window(record))}{_unless_one('stride', record.stride)}"
            words += _unless_one("dilation", record.dilation)
            return f"{words} Winograd" if record.winograd else words
        case Sdp():
            stages = (stage for stage in (record.x1, record.x2, record.y) if stage)
            return ", ".join(word for stage in stages for word in _stage_words(stage)) or "convert"
        case Pdp():
            method = _POOLING.get(record.method, "unknown")
            return f"{method} {format_shape(record.window)}{_unless_one('stride', record.stride)}"
        case Cdp():
            return f"normalise over {record.window}"
        case Rubik():
            return f"{_RUBIK.get(record.mode, 'unknown')} {format_shape(record.stride)}"
        case Bdma():
            return "copy"
        case _:
            return record.kind


def _stage_words(stage: SdpStage) -> list[str]:
    units = []
    if stage.uses_alu:
        units.append(_FUNCTIONS.get(stage.function, "unknown"))
    if stage.uses_multiplier:
        units.append("multiply")
    words = []
    if units:
        words.append(f"{'+'.join(units)} by {_SCOPES.get(stage.scope, 'unknown')}")
    if stage.activation in _ACTIVATIONS:
        words.append(_ACTIVATIONS[stage.activation])
    return words


def _unless_one(word: str, pair: tuple[int, int]) -> str:
    if pair == (1, 1):
        return ""
    return f" {word} {pair[0] if pair[0] == pair[1] else format_shape(pair)}"


def _window(conv: Conv) -> tuple[int, int]:
    """The kernel as the network has it, not as it is stored."""
    channels, rows, columns = conv.kernel
    if conv.winograd:
        return 3, 3
    if conv.input_format != FEATURE_FORMAT:
        return rows, channels // conv.source.shape[0]
    return rows, columns


def _multiply_adds(conv: Conv) -> int:
    return math.prod(conv.destination.shape) * conv.source.shape[0] * math.prod(_window(conv))
