"""How to link, and how each tool spells that."""

from collections.abc import Mapping
from typing import NamedTuple

from dlatool.formats.arch import Arch

NVRTC_MACRO = "__CUDACC_RTC__"


class SourceOptions(NamedTuple):
    """Holds the options that apply only to CUDA source."""

    compiler: str = "auto"
    include: tuple[str, ...] = ()
    system_include: tuple[str, ...] = ()
    pre_include: tuple[str, ...] = ()
    undefine: tuple[str, ...] = ()  # before `define`
    define: tuple[str, ...] = ()
    std: str | None = None
    rdc: bool | None = None  # None: unless the source is the whole program
    instantiate: tuple[str, ...] = ()
    nvrtc_options: tuple[str, ...] = ()
    front_end_options: tuple[str, ...] = ()
    diag_suppress: tuple[str, ...] = ()
    error_kinds: tuple[str, ...] = ()
    nvcc_options: tuple[str, ...] = ()
    restrict: bool = False
    extra_device_vectorization: bool = False
    expt_relaxed_constexpr: bool = False
    extended_lambda: bool = False

    @property
    def macros(self) -> list[str]:
        return [f"-U{macro}" for macro in self.undefine] + [f"-D{macro}" for macro in self.define]

    @property
    def defined_names(self) -> list[str]:
        return [macro.partition("=")[0] for macro in self.define]

    @property
    def is_for_nvrtc(self) -> bool:
        """Whether only NVRTC may compile, because nvcc would ignore options meant for NVRTC."""
        if self.compiler != "auto":
            return self.compiler == "nvrtc"
        return bool(self.nvrtc_options) or NVRTC_MACRO in self.defined_names

    def for_both(self) -> list[str]:
        """List the flags that NVRTC and nvcc spell alike."""
        flags = _flags_that_are_set({"-std=": self.std, "-restrict": self.restrict})
        flags += _flags_that_are_set(
            {"-extra-device-vectorization": self.extra_device_vectorization}
        )
        flags += [f"-diag-suppress={diagnostic}" for diagnostic in self.diag_suppress]
        return flags + [f"-Xcudafe={option}" for option in self.front_end_options]

    def for_nvcc_alone(self) -> list[str]:
        switches = {
            "--expt-relaxed-constexpr": self.expt_relaxed_constexpr,
            "--extended-lambda": self.extended_lambda,
        }
        errors = [f"--Werror={kind}" for kind in self.error_kinds]
        return [*_flags_that_are_set(switches), *errors, *self.nvcc_options]


class LinkOptions(NamedTuple):
    """Holds every option that can change the output. All are part of the cache key."""

    archs: tuple[Arch, ...] = ()  # of machine code; with no `ptx_archs` either, the inputs'
    ptx_archs: tuple[Arch, ...] = ()  # for a fatbin to carry
    # An arch, and the earlier one that its sources are compiled as.
    virtual_archs: tuple[tuple[Arch, Arch], ...] = ()
    arch_list: str = ""  # nvcc's __CUDA_ARCH_LIST__, where sources are compiled as several archs
    emit: str = "cubin"  # or "ptx", "fatbin" or "object"
    may_pack: bool = False  # linked cubins, which are otherwise a mistake
    lto: bool | None = None  # None: on exactly when an input holds LTO-IR
    source: SourceOptions = SourceOptions()
    host_compiler: str | None = None
    host_options: tuple[str, ...] = ()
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
        """The floating-point modes that the user chose, by nvcc's names."""
        fast = {"ftz": True, "prec-div": False, "prec-sqrt": False, "fmad": True}
        chosen = {
            "ftz": self.ftz,
            "prec-div": self.prec_div,
            "prec-sqrt": self.prec_sqrt,
            "fmad": self.fmad,
        }
        stated = {name: value for name, value in chosen.items() if value is not None}
        return (fast if self.use_fast_math else {}) | stated

    @property
    def names_files(self) -> bool:
        """Whether a tool is told to read options from a file, of which a cache knows nothing."""
        passed_on = (*self.ptxas_options, *self.nvvm_options, *self.host_options)
        return any(option.startswith(("@", "--options-file", "-optf")) for option in passed_on)

    def for_compiler(self, arch: Arch, relocatable: bool) -> list[str]:
        """List the flags that NVRTC and nvcc spell alike."""
        flags = _flags_that_are_set(
            {"-rdc=true": relocatable, "-use_fast_math": self.use_fast_math}
        )
        flags += _flags_that_are_set(
            {"-G": self.debug, "-lineinfo": self.lineinfo and not self.debug}
        )
        flags += [f"-{name}={str(value).lower()}" for name, value in self.float_modes.items()]
        return [f"-arch=compute_{arch.label}", *flags, *self.source.for_both()]

    def for_ptxas(self, arch: Arch) -> list[str]:
        return [f"-arch={arch}", *self._code_generation(), *self._for_the_assembler()]

    def for_nvjitlink(self, arch: Arch, lto: bool, as_ptx: bool) -> list[str]:
        flags = [f"-arch={arch}", *self._code_generation()]
        flags += [f"-Xptxas={option}" for option in self._for_the_assembler()]
        if lto:
            flags += ["-lto", *(f"-Xnvvm={option}" for option in self.nvvm_options)]
            modes = self.float_modes.items()
            flags += [f"-{name.replace('fmad', 'fma')}={int(value)}" for name, value in modes]
            flags += _flags_that_are_set(
                {"-ptx": as_ptx, "-jump-table-density=": self.jump_table_density}
            )
        flags += _flags_that_are_set({"-split-compile=": self.split_compile})
        return flags + _flags_that_are_set(
            {"-optimize-unused-variables": self.optimize_unused_variables}
        )

    def _for_the_assembler(self) -> list[str]:
        # ptxas would fuse the multiplies and adds that the compiler kept apart.
        is_told = any(option.lstrip("-").startswith("fmad") for option in self.ptxas_options)
        unfused = ["--fmad=false"] if self.fmad is False and not is_told else []
        return [*unfused, *self.ptxas_options]

    def _code_generation(self) -> list[str]:
        # nvcc applies every level but -O0 to host code only.
        flags = _flags_that_are_set(
            {
                "-O0": self.optimisation == "0",
                "-Ofc=": None if self.fast_compile == "0" else self.fast_compile,
                "-g": self.debug,
            }
        )
        lineinfo = self.lineinfo and not self.debug
        return flags + _flags_that_are_set(
            {"-lineinfo": lineinfo, "-maxrregcount=": self.maxrregcount or None}
        )


def _flags_that_are_set(flags: Mapping[str, object]) -> list[str]:
    """Switches that are on, and flags that have a value, with that value."""
    return [
        flag if value is True else f"{flag}{value}"
        for flag, value in flags.items()
        if value is not None and value is not False
    ]
