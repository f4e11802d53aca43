"""The loadable container, written with the official FlatBuffers runtime."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import flatbuffers
import numpy as np

DATA_TYPES = {"float32": 1, "float16": 2, "int16": 3, "int8": 4, "uint8": 5, "uint16": 6}
ALLOCATED, FILLED, INPUT, OUTPUT = 1, 2, 4, 8
DLA, CPU = 1, 2


@dataclass
class TensorEntry:
    name: str
    shape: tuple[int, int, int, int]
    dtype: str
    size: int
    strides: tuple[int, ...]
    category: int = 2
    pixel_format: int = 36
    pixel_mapping: int = 0


@dataclass
class _Memory:
    size: int
    flags: int = ALLOCATED
    domain: int = 0
    blob: str | None = None
    bind_id: int = 0
    tensor_id: int = 0


@dataclass
class Container:
    """Each memory entry gets an address of the same id, at its start."""

    version: tuple[int, int, int] = (0, 7, 0)
    compiler_version: tuple[int, int, int] | None = None  # TensorRT's appended blob field
    tagged: bool = True
    memories: list[_Memory] = field(default_factory=list)
    blobs: dict[str, tuple[bytes, int]] = field(default_factory=dict)
    tensors: list[tuple[int, TensorEntry]] = field(default_factory=list)
    tasks: list[tuple[int, list[int]]] = field(default_factory=list)

    def memory(self, size: int, sram: bool = False) -> int:
        self.memories.append(_Memory(size, domain=int(sram)))
        return len(self.memories) - 1

    def blob(self, data: bytes, interface: int = 0, name: str | None = None) -> int:
        name = name or f"{'task' if interface else 'tb'}-{len(self.blobs)}"
        self.blobs[name] = (data, interface)
        self.memories.append(_Memory(len(data), ALLOCATED | FILLED, blob=name))
        return len(self.memories) - 1

    def bind(self, memory_id: int, tensor: TensorEntry, flag: int) -> None:
        memory = self.memories[memory_id]
        memory.bind_id = sum(bool(other.flags & flag) for other in self.memories)
        memory.flags |= flag
        memory.tensor_id = len(self.tensors)
        self.tensors.append((memory_id, tensor))

    def to_bytes(self) -> bytes:
        out = _Writer()
        tasks = [
            out.table({0: ("Uint16", at), 1: ("Uint32", interface), 3: out.numbers(ids, "<u2")})
            for at, (interface, ids) in enumerate(self.tasks)
        ]
        addresses = [
            out.table({0: ("Uint16", at), 1: ("Uint16", at), 3: ("Uint64", memory.size)})
            for at, memory in enumerate(self.memories)
        ]
        memories = [self._memory(out, at, memory) for at, memory in enumerate(self.memories)]
        blobs = [self._blob(out, name, *blob) for name, blob in self.blobs.items()]
        tensors = [self._tensor(out, at, *bound) for at, bound in enumerate(self.tensors)]
        submits = [
            out.table({0: ("Uint16", at), 1: out.numbers([at], "<u2")}) for at in range(len(tasks))
        ]
        lists = {1: tasks, 2: memories, 3: addresses, 5: blobs, 6: tensors, 8: submits}
        fields = {slot: out.offsets(items) for slot, items in lists.items()}
        root = out.table({0: ("Version", self.version), **fields})
        out.builder.Finish(root, b"NVDA" if self.tagged else None)
        return bytes(out.builder.Output())

    def _memory(self, out: "_Writer", memory_id: int, memory: _Memory) -> int:
        names = [out.builder.CreateString(memory.blob)] if memory.blob else []
        return out.table(
            {
                0: ("Uint16", memory_id),
                1: ("Uint8", memory.domain),
                2: ("Uint16", memory.flags),
                3: ("Uint64", memory.size),
                5: out.offsets(names),
                6: out.numbers([0] * len(names), "<u8"),
                7: ("Uint16", memory.bind_id),
                8: ("Uint16", memory.tensor_id),
            }
        )

    def _blob(self, out: "_Writer", name: str, data: bytes, interface: int) -> int:
        fields = {
            0: out.string(name),
            1: ("Uint64", len(data)),
            2: ("Uint32", interface),
            5: out.numbers(np.frombuffer(data, np.uint8), "u1"),
        }
        if self.compiler_version and interface:
            fields[6] = ("Version", self.compiler_version)
        return out.table(fields)

    def _tensor(self, out: "_Writer", tensor_id: int, memory_id: int, tensor: TensorEntry) -> int:
        return out.table(
            {
                0: out.string(tensor.name),
                1: ("Uint16", tensor_id),
                2: ("Uint16", memory_id),
                3: ("Uint64", tensor.size),
                6: ("Uint8", DATA_TYPES[tensor.dtype]),
                7: ("Uint8", tensor.category),
                8: ("Uint8", tensor.pixel_format),
                9: ("Uint8", tensor.pixel_mapping),
                **{10 + axis: ("Int32", length) for axis, length in enumerate(tensor.shape)},
                **{14 + axis: ("Uint32", stride) for axis, stride in enumerate(tensor.strides)},
            }
        )


_Field = tuple[str, object]  # the name of a type in the FlatBuffers runtime, and a value


class _Writer:
    def __init__(self) -> None:
        self.builder = flatbuffers.Builder()

    def string(self, text: str) -> _Field:
        return "UOffsetTRelative", self.builder.CreateString(text)

    def numbers(self, numbers: Sequence[int], dtype: str) -> _Field:
        return "UOffsetTRelative", self.builder.CreateNumpyVector(np.asarray(numbers, dtype))

    def offsets(self, offsets: Sequence[int]) -> _Field:
        self.builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self.builder.PrependUOffsetTRelative(offset)
        return "UOffsetTRelative", self.builder.EndVector()

    def table(self, fields: dict[int, _Field]) -> int:
        self.builder.StartObject(max(fields) + 1)
        for slot, (kind, value) in fields.items():
            if kind == "Version":
                for part in reversed(value):
                    self.builder.PrependUint8(part)
                self.builder.PrependStructSlot(slot, self.builder.Offset(), 0)
            else:
                getattr(self.builder, f"Prepend{kind}Slot")(slot, value, 0)
        return self.builder.EndObject()
