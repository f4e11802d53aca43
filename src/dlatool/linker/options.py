"""How to link, and how each tool spells that."""

from typing import NamedTuple

from dlatool.formats.arch import Arch


class LinkOptions(NamedTuple):
    """Everything here can change the output, and so is part of the cache's key."""

    archs: tuple[Arch, ...] = ()  # none: take it from the inputs
    emit: str = "cubin"
    lto: bool | None = None  # None: on exactly when an input holds LTO-IR
    include: tuple[str, ...] = ()
    define: tuple[str, ...] = ()
    std: str | None = None
    optimisation: str | None = None
    fast_compile: str | None = None
    debug: bool = False
    lineinfo: bool = False
    maxrregcount: int | None = None
    use_fast_math: bool = False
    ftz: bool | None = None
    prec_div: bool | None = None
    prec_sqrt: bool | None = None
    fmad: bool | None = None
    kernels_used: tuple[str, ...] = ()
    variables_used: tuple[str, ...] = ()
    optimize_unused_variables: bool = False
    jump_table_density: int | None = None
    split_compile: int | None = None
    ptxas_options: tuple[str, ...] = ()
    nvvm_options: tuple[str, ...] = ()

    @property
    def float_modes(self) -> dict[str, bool]:
        """Those that the user chose, by nvcc's names."""
        fast = {"ftz": True, "prec-div": False, "prec-sqrt": False, "fmad": True}
        chosen = {
            "ftz": self.ftz,
            "prec-div": self.prec_div,
            "prec-sqrt": self.prec_sqrt,
            "fmad": self.fmad,
        }
        stated = {name: value for name, value in chosen.items() if value is not None}
        return (fast if self.use_fast_math else {}) | stated

    def for_nvrtc(self, arch: Arch, lto: bool) -> list[str]:
        flags = [f"-arch=compute_{arch.number}{arch.suffix}", "-rdc=true"]
        flags += _given(
            {"-dlto": lto, "-G": self.debug, "-lineinfo": self.lineinfo and not self.debug}
        )
        flags += _given({"-std=": self.std, "-use_fast_math": self.use_fast_math})
        flags += [f"-{name}={str(value).lower()}" for name, value in self.float_modes.items()]
        return (
            flags
            + [f"-D{macro}" for macro in self.define]
            + [f"-I{folder}" for folder in self.include]
        )

    def for_ptxas(self, arch: Arch) -> list[str]:
        return [f"-arch={arch}", "-c", *self._code_generation(), *self.ptxas_options]

    def for_nvjitlink(self, arch: Arch, lto: bool) -> list[str]:
        flags = [f"-arch={arch}", *self._code_generation()]
        flags += [f"-Xptxas={option}" for option in self.ptxas_options]
        if lto:
            flags += ["-lto", *(f"-Xnvvm={option}" for option in self.nvvm_options)]
            modes = self.float_modes.items()
            flags += [f"-{name.replace('fmad', 'fma')}={int(value)}" for name, value in modes]
            flags += _given(
                {"-ptx": self.emit == "ptx", "-jump-table-density=": self.jump_table_density}
            )
        flags += _given({"-split-compile=": self.split_compile})
        return flags + _given({"-optimize-unused-variables": self.optimize_unused_variables})

    def _code_generation(self) -> list[str]:
        flags = _given({"-O": self.optimisation, "-Ofc=": self.fast_compile, "-g": self.debug})
        lineinfo = self.lineinfo and not self.debug
        return flags + _given({"-lineinfo": lineinfo, "-maxrregcount=": self.maxrregcount})


def _given(flags: dict[str, object]) -> list[str]:
    """Switches that are on, and flags that have a value, with that value."""
    return [
        flag if value is True else f"{flag}{value}"
        for flag, value in flags.items()
        if value is not None and value is not False
    ]
