"""The report of `dlatool info`."""

from dataclasses import dataclass

from dlatool.native.board.facts import Board
from dlatool.native.cuda.gpus import Gpu
from dlatool.reports import Checked, optional


@dataclass(frozen=True, slots=True)
class Machine:
    dlatool: str
    python: str
    processor: str
    kernel: str
    container: bool


@dataclass(frozen=True, slots=True)
class LibraryFacts:
    version: str | None = None
    path: str | None = None
    found_via: str | None = None
    error: str | None = None

    @property
    def works(self) -> bool:
        return self.error is None

    @property
    def release(self) -> tuple[int, ...]:
        """The major and minor version, or nothing if they are unknown."""
        return tuple(map(int, self.version.split(".")[:2])) if self.version else ()


@dataclass(frozen=True, slots=True)
class OpenedCore:
    index: int
    hardware_version: int
    unified_addressing: bool
    power_state: str | None
    clock_hz: int | None
    clock_cap_hz: int | None


@dataclass(frozen=True, slots=True)
class FailedCore:
    index: int
    error: str


@dataclass(frozen=True, slots=True)
class Diagnostics:
    core: int
    mode: str
    statuses: dict[str, int | None]  # of "load", "submit" and "task", as far as it came
    outputs_hex: list[str]
    error: str | None


@dataclass(frozen=True, slots=True)
class DlaFacts:
    cudla_version: str | None
    cores: list[OpenedCore]
    failed_cores: list[FailedCore]
    reason: str | None
    hint: str | None
    modes: list[str]  # in which every core that opens at all does so
    failed_modes: dict[str, str]  # with the reason and its fix
    diagnostics: list[Diagnostics] | None = optional()


@dataclass(frozen=True, slots=True)
class Requirement:
    key: str
    wanted: str
    found: str | None
    met: bool

    def __str__(self) -> str:
        return f"{self.key}={self.wanted} is required, and this machine has {self.found or 'none'}"


@dataclass(frozen=True, slots=True)
class InfoReport(Checked):
    machine: Machine
    board: Board | None
    dla: DlaFacts
    gpus: list[Gpu]
    gpu_error: str | None
    libraries: dict[str, LibraryFacts]
    warnings: list[str]
    commands: list[str]
    backends: list[str]
    passed: bool | None = optional()
    requirements: list[Requirement] | None = optional()
