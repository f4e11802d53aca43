"""How to link, and how each tool spells that."""

from collections.abc import Mapping
from typing import Annotated, NamedTuple

from dlatool.formats.arch import Arch
from dlatool.options import headings, nvcc_values, values
from dlatool.options.fields import Nested
from dlatool.options.nvcc import nvcc_option
from dlatool.options.option import SWITCH, Option
from dlatool.options.values import choice, count

NVRTC_MACRO = "__CUDACC_RTC__"
_STANDARDS = ("c++03", "c++11", "c++14", "c++17", "c++20", "c++23")


class SourceOptions(NamedTuple):
    """Holds the options that apply only to CUDA source."""

    compiler: Annotated[
        str,
        Option(
            choice("auto", "nvrtc", "nvcc"),
            "The compiler for CUDA source. "
            "[default: auto, which is NVRTC unless a source needs nvcc]",
        ),
    ] = "auto"
    include: Annotated[
        tuple[str, ...],
        Option(nvcc_values.FOLDERS, "Look in this folder for headers.", flags="-I", many=True),
    ] = ()
    system_include: Annotated[
        tuple[str, ...],
        nvcc_option("-isystem --system-include", nvcc_values.FOLDERS, is_keyword=True),
    ] = ()
    pre_include: Annotated[
        tuple[str, ...],
        Option(
            nvcc_values.FILES,
            "Include this header before each source.",
            flags="--pre-include -include",
            many=True,
        ),
    ] = ()
    # These apply before `define`.
    undefine: Annotated[
        tuple[str, ...], nvcc_option("-U --undefine-macro", nvcc_values.ITEMS, is_keyword=True)
    ] = ()
    define: Annotated[
        tuple[str, ...], Option(nvcc_values.MACROS, "Define a macro.", flags="-D", many=True)
    ] = ()
    std: Annotated[
        str | None,
        Option(
            choice(*_STANDARDS)._replace(placeholder="NAME", python_type="str"),
            "The C++ standard: c++03, c++11, c++14, c++17, c++20 or c++23.",
            flags="--std -std",
        ),
    ] = None
    # None means relocatable, unless the source is the whole program.
    rdc: Annotated[
        bool | None, nvcc_option("-rdc --relocatable-device-code", values.BOOLEAN, is_keyword=True)
    ] = None
    instantiate: Annotated[
        tuple[str, ...],
        Option(
            nvcc_values.KERNEL,
            "Instantiate a template kernel, such as 'scale<float, 4>'.",
            many=True,
        ),
    ] = ()
    nvrtc_options: Annotated[
        tuple[str, ...],
        Option(
            values.TOOL_OPTIONS,
            "Pass an option to NVRTC.",
            flags="-Xnvrtc",
            many=True,
            heading=headings.TOOLS,
        ),
    ] = ()
    front_end_options: Annotated[
        tuple[str, ...], nvcc_option("-Xcudafe", nvcc_values.SHELL_WORDS)
    ] = ()
    diag_suppress: Annotated[
        tuple[str, ...], nvcc_option("--diag-suppress", nvcc_values.ITEMS)
    ] = ()
    error_kinds: Annotated[tuple[str, ...], nvcc_option("--Werror", nvcc_values.ITEMS)] = ()
    nvcc_options: tuple[str, ...] = ()  # the flags of `nvcc.PASSED_ON`
    restrict: Annotated[bool, nvcc_option("--restrict")] = False
    extra_device_vectorization: Annotated[bool, nvcc_option("--extra-device-vectorization")] = False
    expt_relaxed_constexpr: Annotated[
        bool, nvcc_option("--expt-relaxed-constexpr", is_keyword=True)
    ] = False
    extended_lambda: Annotated[
        bool, nvcc_option("--extended-lambda --expt-extended-lambda", is_keyword=True)
    ] = False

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
    lto: Annotated[
        bool | None,
        Option(
            SWITCH,
            "Optimise across inputs at link time. [default: on if an input holds LTO-IR]",
            flags="--lto/--no-lto -dlto -lto",
            heading=headings.LINKING,
        ),
    ] = None
    source: Annotated[SourceOptions, Nested(headings.SOURCES)] = SourceOptions()
    host_compiler: Annotated[
        str | None, nvcc_option("-ccbin --compiler-bindir", values.FILE, is_keyword=True)
    ] = None
    host_options: Annotated[
        tuple[str, ...],
        nvcc_option("-Xcompiler --compiler-options", nvcc_values.SHELL_WORDS, is_keyword=True),
    ] = ()
    optimisation: Annotated[
        str | None,
        Option(
            choice("0", "1", "2", "3"),
            "Level 0 leaves device code unoptimised. The other levels all optimise it fully.",
            flags="-O",
        ),
    ] = None
    fast_compile: Annotated[
        str | None,
        Option(
            choice("0", "min", "mid", "max"),
            "Link faster, at the cost of slower code.",
            flags="-Ofc",
        ),
    ] = None
    debug: Annotated[
        bool, Option(SWITCH, "Generate debug information, and do not optimise.", flags="-G")
    ] = False
    lineinfo: Annotated[
        bool, Option(SWITCH, "Generate line information.", flags="--lineinfo -lineinfo")
    ] = False
    maxrregcount: Annotated[
        int | None,
        Option(
            count(0, 255),
            "Limit each function to N registers.",
            flags="--maxrregcount -maxrregcount",
        ),
    ] = None
    use_fast_math: Annotated[
        bool,
        Option(
            SWITCH,
            "Trade accuracy for speed, in source and LTO-IR.",
            flags="--use_fast_math -use_fast_math",
        ),
    ] = False
    ftz: Annotated[
        bool | None,
        Option(
            values.BOOLEAN, "Flush denormals to zero, in source and LTO-IR.", flags="--ftz -ftz"
        ),
    ] = None
    prec_div: Annotated[
        bool | None,
        Option(
            values.BOOLEAN, "Divide exactly, in source and LTO-IR.", flags="--prec-div -prec-div"
        ),
    ] = None
    prec_sqrt: Annotated[
        bool | None,
        Option(
            values.BOOLEAN,
            "Take square roots exactly, in source and LTO-IR.",
            flags="--prec-sqrt -prec-sqrt",
        ),
    ] = None
    fmad: Annotated[
        bool | None,
        Option(
            values.BOOLEAN,
            "Fuse multiplications and additions, in source and LTO-IR.",
            flags="--fmad -fmad",
        ),
    ] = None
    kernels_used: Annotated[
        tuple[str, ...],
        Option(
            values.NAMES,
            "Keep only the kernels whose names contain this text.",
            flags="--kernels-used -kernels-used",
            many=True,
            heading=headings.LINKING,
        ),
    ] = ()
    variables_used: Annotated[
        tuple[str, ...],
        Option(
            values.NAMES,
            "Keep this variable, and remove any other that no code uses.",
            flags="--variables-used -variables-used",
            many=True,
            heading=headings.LINKING,
        ),
    ] = ()
    optimize_unused_variables: Annotated[
        bool,
        Option(
            SWITCH,
            "Remove variables that no code uses.",
            flags="--optimize-unused-variables -optimize-unused-variables",
            heading=headings.LINKING,
        ),
    ] = False
    jump_table_density: Annotated[
        int | None,
        Option(
            count(0, 101),
            "With LTO, turn a switch into a jump table if its cases are at least N percent dense.",
            flags="--jump-table-density -jump-table-density",
        ),
    ] = None
    split_compile: Annotated[
        int | None,
        Option(
            count(0),
            "Use N threads for LTO, or 0 for every core. The output then varies from run to run.",
            flags="--split-compile -split-compile",
            heading=headings.LINKING,
        ),
    ] = None
    ptxas_options: Annotated[
        tuple[str, ...],
        Option(
            values.TOOL_OPTIONS,
            "Pass an option to ptxas.",
            flags="-Xptxas",
            many=True,
            heading=headings.TOOLS,
        ),
    ] = ()
    nvvm_options: Annotated[
        tuple[str, ...],
        Option(
            values.TOOL_OPTIONS,
            "Pass an option to NVVM, the compiler for LTO.",
            flags="-Xnvvm",
            many=True,
            heading=headings.TOOLS,
        ),
    ] = ()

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
    words = []
    for flag, value in flags.items():
        if value is True:
            words.append(flag)
        elif value is not None and value is not False:
            words.append(f"{flag}{value}")
    return words
