"""What the commands are asked to do. Each field has the name of its flag."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class BackendOptions:
    backend: str = "auto"
    core: int = 0
    device: int = 0
    timeout: float | None = None
    nvdla_config: str | None = None


@dataclass(frozen=True, slots=True)
class InputOptions:
    input: tuple[str, ...] = ()
    calib: str | None = None
    scale: tuple[str, ...] = ()
    layout: str | None = None
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    bgr: bool = False
    resize: bool = False


@dataclass(frozen=True, slots=True)
class RunRequest:
    model: str
    where: BackendOptions = BackendOptions()
    inputs: InputOptions = InputOptions()
    output: str | None = None
    top: int | None = None
    dump_layers: str | None = None
