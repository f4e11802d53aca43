"""What is to be run, where, and on what. Each field has the name of its option."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from dlatool import messages
from dlatool.data.preprocessing import Preprocessing
from dlatool.errors import UsageError, about
from dlatool.files.reading import model_file
from dlatool.native.cudla import HYBRID
from dlatool.options.option import Given, record
from dlatool.options.running import BACKEND_NAMES
from dlatool.tensors.names import NamedFile
from dlatool.tensors.scales import ScaleArgument

if TYPE_CHECKING:
    from dlatool.runtime.stages.kernel.arguments import Argument


@dataclass(frozen=True, slots=True)
class BackendOptions:
    backend: str | None = None
    # For a loadable with no `backend` of its own. A kernel is not held to it.
    default_backend: str = "auto"
    core: int | str = 0  # or ALL_CORES
    mode: str = HYBRID
    noop: bool = False
    device: int = 0
    timeout: float | None = None
    nvdla_config: str | None = None
    allocator: str | None = None


@dataclass(frozen=True, slots=True)
class InputOptions:
    input: tuple[NamedFile, ...] = ()
    calib: str | None = None
    scale: tuple[ScaleArgument, ...] = ()
    preprocessing: Preprocessing = Preprocessing()
    allow_clipping: bool = False
    limit: int | None = None
    shape: tuple[tuple[str | None, tuple[int, ...]], ...] = ()


@dataclass(frozen=True, slots=True)
class KernelOptions:
    kernel: str | None = None
    arg: "tuple[Argument, ...]" = ()
    grid: tuple[int, ...] = ()
    block: tuple[int, ...] = ()
    shared_bytes: int = 0
    include: tuple[str, ...] = ()
    define: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class ModelOptions:
    model: str
    where: BackendOptions
    inputs: InputOptions
    launch: KernelOptions
    given: frozenset[str]  # the name of every option that the request has
    inherited: frozenset[str] = frozenset()  # those that a case took from its suite's defaults
    is_reference: bool = False  # for another model's --expect

    @classmethod
    def of(cls, model: str, given: Given) -> "ModelOptions":
        options = dict(given)
        default = os.environ.get("DLATOOL_BACKEND")
        if default and not options.keys() & {"backend", "default_backend"}:
            with about("DLATOOL_BACKEND", "Correct or unset it."):
                options["default_backend"] = BACKEND_NAMES.parse(default)
        where = record(BackendOptions, options)
        inputs = record(InputOptions, given, preprocessing=record(Preprocessing, given))
        launch = record(KernelOptions, given)
        return cls(
            model, where, inputs, launch, frozenset(given), given.get("inherited", frozenset())
        )

    @property
    def reads(self) -> list[NamedFile]:
        plain = (
            model_file(self.model),
            self.inputs.calib,
            *(each.path for each in self.launch.arg),
        )
        return [*self.inputs.input, *(NamedFile(path, ()) for path in plain if path)]

    def refuse(self, names: Iterable[str], reason: str) -> None:
        """For options whose being ignored would change what the result means."""
        if flags := self._flags(names):
            raise UsageError(f"{flags[0]} does not apply: {reason}", f"Remove {', '.join(flags)}.")

    def warn_of(self, names: Iterable[str], reason: str) -> None:
        """For options that are idle, and harmless."""
        if flags := self._flags(names):
            verb = "has" if len(flags) == 1 else "have"
            messages.warn(f"{', '.join(flags)} {verb} no effect: {reason}")

    def _flags(self, names: Iterable[str]) -> list[str]:
        return [f"--{name.replace('_', '-')}" for name in names if name in self.given]
