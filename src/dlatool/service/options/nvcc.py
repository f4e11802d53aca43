"""The rest of nvcc's flags, so that a Makefile's work unchanged. `link --help` only names them."""

from dlatool.service.options import nvcc_values as lists
from dlatool.service.options import values
from dlatool.service.options.option import Option
from dlatool.service.options.values import Value, choice

OPTIONS_FILE = ("--options-file", "-optf")
FORWARD_UNKNOWN = ("-forward-unknown-to-host-compiler", "-forward-unknown-opts")
ERROR_KINDS = (
    "all-warnings",
    "cross-execution-space-call",
    "reorder",
    "default-stream-launch",
    "missing-launch-bounds",
    "ext-lambda-captures-this",
    "deprecated-declarations",
)


def _row(flags: str, name: str, value: Value | None = None) -> Option:
    return Option(flags, value, "", many=bool(value and value.is_list), alias=name)


# Each is a keyword in Python too.
MORE = (
    _row("-U --undefine-macro", "undefine", lists.ITEMS),
    _row("-isystem --system-include", "system_include", lists.FOLDERS),
    _row("-Xcompiler --compiler-options", "host_options", lists.SHELL_WORDS),
    _row("-ccbin --compiler-bindir", "host_compiler", values.FILE),
    _row("-rdc --relocatable-device-code", "rdc", values.TRUTH),
    _row("--expt-relaxed-constexpr", "expt_relaxed_constexpr"),
    _row("--extended-lambda --expt-extended-lambda", "extended_lambda"),
)
COMMAND_LINE_ONLY = (
    _row("-g --debug", "host_debug"),
    _row("-w --disable-warnings", "no_warnings"),
    _row("--Werror", "error_kinds", lists.ITEMS),
    _row("-MD --generate-dependencies-with-compile", "all_dependencies"),
    _row("-MMD --generate-nonsystem-dependencies-with-compile", "own_dependencies"),
    _row("-MT --dependency-target-name", "depfile_target", values.path("TARGET")),
    _row("-code --gpu-code", "code", lists.CODES),
    _row("-Xcudafe", "front_end_options", lists.SHELL_WORDS),
    _row("--diag-suppress", "diag_suppress", lists.ITEMS),
    _row("-x", "language", choice("cu")),
    _row("-m --machine", "machine", choice("64")),
    _row("--restrict", "restrict"),
    _row("--extra-device-vectorization", "extra_device_vectorization"),
    # For steps that dlatool does not have.
    _row("-Xlinker --linker-options", "linker_options", lists.ITEMS),
    _row("-Xnvlink --nvlink-options", "nvlink_options", lists.ITEMS),
    _row("-Xfatbin", "fatbin_options", lists.ITEMS),
    _row("--cudart", "cudart", choice("none", "shared", "static")),
    _row("--cudadevrt", "cudadevrt", choice("none", "static")),
    _row("--keep --save-temps", "keep"),
    _row("--keep-dir", "keep_dir", values.FOLDER),
    _row("--compress-mode", "compress_mode", Value("MODE", str)),
    _row("--no-compress", "no_compress"),
)
# Handed to nvcc where it compiles a source. Each with whether it takes a value.
PASSED_ON = {
    **dict.fromkeys(("--default-stream", "--ftemplate-depth", "--ftemplate-backtrace-limit"), True),
    **dict.fromkeys(("--diag-error", "--diag-warn", "--static-global-template-stub"), True),
    **dict.fromkeys(("--allow-unsupported-compiler", "--display-error-number"), False),
    **dict.fromkeys(("--Wreorder", "--Wno-deprecated-declarations", "--src-in-ptx"), False),
}
# Each with our own spelling, or with none where it asks for what is always so.
SYNONYMS = {
    "--generate-code": "--gencode",
    "--gpu-architecture": "--arch",
    "--ptxas-options": "-Xptxas",
    "--output-file": "-o",
    "--include-path": "-I",
    "--define-macro": "-D",
    "--library": "-l",
    "--library-path": "-L",
    "--optimize": "-O",
    "--Ofast-compile": "-Ofc",
    "--device-debug": "-G",
    "--generate-line-info": "-lineinfo",
    "--dlink-time-opt": "--lto",
    "--dependency-output": "-MF",
    "--threads": "-j",
    "-t": "-j",
    "-jtd": "--jump-table-density",
    "--resource-usage": "--summary",
    "-res-usage": "--summary",
    "--cubin": "--emit=cubin",
    "--ptx": "--emit=ptx",
    "--fatbin": "--emit=fatbin",
    **dict.fromkeys(("-dlink", "--device-link", "--shared", "-MP"), ""),
    **dict.fromkeys(("--generate-dependency-targets", "--Wno-deprecated-gpu-targets"), ""),
    **dict.fromkeys((*FORWARD_UNKNOWN, "-forward-unknown-to-host-linker"), ""),
}
# nvcc's for other work. Most would otherwise be read as -o or -l with a value.
OTHER_WORK = (
    *("-c", "-dc", "-dw", "-E", "-M", "-MM", "-lib", "-link", "-ltoir", "-ldir"),
    *("-odir", "-objtemp", "-opt-info", "-optix-ir", "-time", "-target-dir", "-gen-opt-lto"),
)


def briefly() -> list[str]:
    """A spelling of each, for the help."""
    rows = (row.flags.split()[0] for row in (*MORE, *COMMAND_LINE_ONLY))
    return [*rows, *PASSED_ON, OPTIONS_FILE[0], *SYNONYMS]
