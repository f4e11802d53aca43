"""A pipeline as its file gives it, with the line of each part. Its paths are ready to open."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from dlatool.errors import DlatoolError, UsageError, about
from dlatool.linker.options import SourceOptions
from dlatool.runtime.stages.kernel.arguments import Argument, parse_argument, parse_array_type
from dlatool.runtime.stages.kernel.shape import LaunchShape
from dlatool.tensors.input_formats import InputFormat
from dlatool.tensors.ports import DTYPES
from dlatool.tensors.scales import GivenScale

ARGUMENT_FORMS = (
    "Write in=NAME, inout=NAME, out=NAME, out=NAME:float32:100x6, in=FILE.npy, or a scalar such as "
    "int32=1024."
)
_REWORDINGS = (
    (r"Give one --arg for each.*", f"Give one for each, in order. {ARGUMENT_FORMS}"),
    (r"(?<!\S)--arg ", ""),
    (r"(?<!\S)--kernel\b:?", "`name:`"),
    (r"(?<!\S)--(grid|block|shared-bytes|calib|scale|core|shape|nvdla-config)\b", r"`\1`"),
    (", and link again", ""),
)


class Declared(NamedTuple):
    line: int
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True, eq=False, slots=True)
class KernelEntry:
    line: int
    name: str
    path: str
    kernel: str | None
    arguments: tuple[tuple[Argument, int], ...]  # each with its line
    shape: LaunchShape
    source: SourceOptions
    packed: bool


@dataclass(frozen=True, eq=False, slots=True)
class ModelEntry:
    line: int
    name: str
    path: str
    bind: Mapping[str, tuple[str, int]]  # by its own name: ours, and the line
    calib: str | None
    scale: tuple[GivenScale, ...]
    core: int | None
    nvdla_config: str | None
    shape: tuple[tuple[str | None, tuple[int, ...]], ...]  # of an ONNX model's inputs
    fp16_nodes: tuple[str, ...]  # that its simulation leaves in fp16
    is_built: bool = False  # whether it is the DLA's part in a build folder
    input_formats: Mapping[str, InputFormat] = field(default_factory=dict)  # of such a part
    channels: Mapping[str, int] = field(default_factory=dict)  # as that folder records them


Entry = KernelEntry | ModelEntry


@dataclass(frozen=True, slots=True)
class Description:
    path: str
    data: bytes
    inputs: Mapping[str, Declared]
    stages: tuple[Entry, ...]
    outputs: Mapping[str, int]  # each with its line; none for what no stage reads
    output_types: Mapping[str, Declared]

    @property
    def kernels(self) -> list[KernelEntry]:
        return [each for each in self.stages if isinstance(each, KernelEntry)]

    @property
    def models(self) -> list[ModelEntry]:
        return [each for each in self.stages if isinstance(each, ModelEntry)]

    @contextlib.contextmanager
    def at(self, line: int) -> Iterator[None]:
        """Name the line in any error, and put keys in place of the flags that it speaks of."""
        with about(f"{self.path}:{line}"):
            try:
                yield
            except DlatoolError as error:
                error.message = _with_keys(error.message)
                error.hint = error.hint and _with_keys(error.hint)
                raise


def _with_keys(text: str) -> str:
    """The checks of kernels and models are shared with `run`, and speak of its flags."""
    for flagged, keyed in _REWORDINGS:
        text = re.sub(flagged, keyed, text)
    return text


def parse_stage_argument(spec: str) -> Argument:
    """A tensor's name may have colons of its own, so a type is looked for at the end."""
    role, _, value = spec.partition("=")
    if role in DTYPES or (role == "in" and value.endswith(".npy")):
        return parse_argument(spec)
    if role not in ("in", "out", "inout") or not value:
        raise UsageError(f"cannot read {spec}", ARGUMENT_FORMS)
    name, *rest = value.rsplit(":", 2)
    if name and (typed := parse_array_type(":".join(rest))):
        return Argument(spec, role, *typed, tensor=name)
    if name in DTYPES or set(rest) & set(DTYPES) or value.endswith(".npy"):
        raise UsageError(f"cannot read {spec}", ARGUMENT_FORMS)
    return Argument(spec, role, tensor=value)
