"""What cubins and PTX have in common: symbols and kernels."""

from typing import NamedTuple

from dlatool.formats.arch import Arch

MAX_FILE_BYTES = 2 << 30

_FROM_THE_DRIVER = ("vprintf", "malloc", "free", "__assertfail", "__profile")
_DRIVER_PREFIXES = ("__cuda_syscall", ".nv.", "__nv_reservedSMEM", "__U")


class Symbol(NamedTuple):
    """Describes a kernel, function or variable that device code defines or needs."""

    name: str
    kind: str  # "kernel", "function" or "variable"
    binding: str  # "global", "weak", "local" or "undefined"
    # In bytes: a variable's size, or a function's result and then each parameter. None if unknown.
    sizes: tuple[int, ...] | None = None
    line: int | None = None
    is_constant: bool = False  # a variable in __constant__ memory


class Parameter(NamedTuple):
    """Says where a kernel's parameter lies in its argument buffer."""

    offset_bytes: int
    size_bytes: int


class Kernel(NamedTuple):
    """Describes a kernel. A resource is None if it is unbounded, or the code is not compiled."""

    name: str
    parameters: tuple[Parameter, ...]
    registers: int | None = None
    shared_bytes: int | None = None
    constant_bytes: int | None = None
    stack_bytes: int | None = None


class Module(NamedTuple):
    """Describes one cubin or PTX file: its arch, symbols and kernels."""

    arch: Arch | None
    symbols: tuple[Symbol, ...]
    kernels: tuple[Kernel, ...]
    is_linked: bool = False
    needs_cuda_13: bool = False
    constant_bytes: int | None = None  # of __constant__ variables

    @property
    def unresolved(self) -> list[str]:
        """Undefined symbols, apart from those that the driver supplies."""
        return [
            symbol.name
            for symbol in self.symbols
            if symbol.binding == "undefined"
            and symbol.name not in _FROM_THE_DRIVER
            and not symbol.name.startswith(_DRIVER_PREFIXES)
        ]
