"""The rest of nvcc's flags, so that a Makefile's work unchanged. `link --help` only names them."""

from dlatool.options import nvcc_values as lists
from dlatool.options import values
from dlatool.options.option import Option
from dlatool.options.values import ValueType, choice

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


def _row(flags: str, name: str, value: ValueType | None = None) -> Option:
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
    _row("--dopt", "optimises_debug", choice("on")),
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
    _row("--compress-mode", "compress_mode", ValueType("MODE", str)),
    _row("--no-compress", "no_compress"),
)
# Handed to nvcc where it compiles a source. Each with whether it takes a value.
PASSED_ON = {
    **dict.fromkeys(("--default-stream", "--ftemplate-depth", "--ftemplate-backtrace-limit"), True),
    **dict.fromkeys(("--diag-error", "--diag-warn", "--static-global-template-stub"), True),
    **dict.fromkeys(("--brief-diagnostics", "--optimization-info", "--frandom-seed"), True),
    **dict.fromkeys(("--device-entity-has-hidden-visibility", "--device-stack-protector"), True),
    **dict.fromkeys(("--allow-unsupported-compiler", "--display-error-number"), False),
    **dict.fromkeys(("--Wreorder", "--Wno-deprecated-declarations", "--source-in-ptx"), False),
    **dict.fromkeys(("--Wdefault-stream-launch", "--Wmissing-launch-bounds"), False),
    **dict.fromkeys(("--Wext-lambda-captures-this", "--no-display-error-number"), False),
    **dict.fromkeys(("--no-host-device-initializer-list", "--no-host-device-move-forward"), False),
    **dict.fromkeys(("--no-exceptions", "--keep-device-functions"), False),
}
# For steps that dlatool does not have, so they only get a warning. As above.
IDLE = {
    **dict.fromkeys(("--archiver-binary", "--archive-options", "--run-args", "--time"), True),
    **dict.fromkeys(("--input-drive-prefix", "--dependency-drive-prefix", "--drive-prefix"), True),
    **dict.fromkeys(("--libdevice-directory", "--fdevice-time-trace"), True),
    **dict.fromkeys(("--split-compile-extended", "--fdevice-time-trace-granularity"), True),
    **dict.fromkeys(("--fmax-errors", "--nvprune-options", "--tileiras-options"), True),
    **dict.fromkeys(("--objdir-as-tempdir", "--use-local-env", "--force-cl-env-setup"), False),
    **dict.fromkeys(("--profile", "--gen-opt-lto", "--no-align-double", "--jobserver"), False),
    **dict.fromkeys(("--no-device-link", "--augment-host-linker-script"), False),
    **dict.fromkeys(("--relocatable-ptx", "--concat", "--prune", "--Wconversion"), False),
    **dict.fromkeys(("--skip-ptx-semantics-check", "--verbose2"), False),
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
    **dict.fromkeys(("--m64", "--simt-only", "--utf-8"), ""),
    **dict.fromkeys((*FORWARD_UNKNOWN, "-forward-unknown-to-host-linker"), ""),
}
# nvcc's for other work. Some would otherwise be read as -o or -l with a value.
OTHER_WORK = (
    *("--compile", "--device-c", "--device-w", "--cuda", "--preprocess", "--lib", "--link"),
    *("--generate-dependencies", "--generate-nonsystem-dependencies", "--ltoir", "--optix-ir"),
    *("--run", "--dryrun", "--clean-targets", "--fdevice-syntax-only", "--relocatable-link"),
    *("--host-linker-script", "--list-gpu-code", "--list-gpu-arch", "--version"),
    *("--tile-only", "--tilebc", "--tilecubin", "--tilefatbin"),
)
# These change nvcc's output in a way that dlatool cannot. Each with what to do instead.
UNSUPPORTED = {
    "--entries": "Choose kernels with --kernels-used.",
    "--output-directory": "Give -o the whole path, and name a depfile's target with -MT.",
    **dict.fromkeys(
        (
            *("--extensible-whole-program", "--compile-as-tools-patch", "--sanitize"),
            *("--dont-use-profile", "--target-directory", "--qpp-config"),
            *("--apply-controls", "--enable-tile", "--tile-preview", "--fdevice-sanitize"),
            *("--safety-compatibility", "--stdlib"),
        ),
        "Leave it out, or use nvcc for this step.",
    ),
}
# For the flags of the tables above, where nvcc's short name is not the long one less a dash.
_SHORT_NAMES = {
    "--brief-diagnostics": "-brief-diag",
    "--optimization-info": "-opt-info",
    "--display-error-number": "-err-no",
    "--no-display-error-number": "-no-err-no",
    "--source-in-ptx": "-src-in-ptx",
    "--no-host-device-initializer-list": "-nohdinitlist",
    "--no-host-device-move-forward": "-nohdmoveforward",
    "--no-exceptions": "-noeh",
    "--archiver-binary": "-arbin",
    "--archive-options": "-Xarchive",
    "--input-drive-prefix": "-idp",
    "--dependency-drive-prefix": "-ddp",
    "--drive-prefix": "-dp",
    "--libdevice-directory": "-ldir",
    "--objdir-as-tempdir": "-objtemp",
    "--profile": "-pg",
    "--no-device-link": "-nodlink",
    "--augment-host-linker-script": "-aug-hls",
    "--relocatable-ptx": "-reloc-ptx",
    "--compile": "-c",
    "--device-c": "-dc",
    "--device-w": "-dw",
    "--preprocess": "-E",
    "--generate-dependencies": "-M",
    "--generate-nonsystem-dependencies": "-MM",
    "--clean-targets": "-clean",
    "--relocatable-link": "-r",
    "--host-linker-script": "-hls",
    "--list-gpu-code": "-code-ls",
    "--list-gpu-arch": "-arch-ls",
    "--version": "-V",
    "--entries": "-e",
    "--output-directory": "-odir",
    "--extensible-whole-program": "-ewp",
    "--compile-as-tools-patch": "-astoolspatch",
    "--dont-use-profile": "-noprof",
    "--target-directory": "-target-dir",
    "--verbose2": "-v2",
    "--nvprune-options": "-Xnvprune",
    "--tileiras-options": "-Xtileiras",
    "--safety-compatibility": "-safety-compat",
}


def short_name(flag: str) -> str:
    return _SHORT_NAMES.get(flag, flag[1:])


def briefly() -> list[str]:
    """A spelling of each, for the help."""
    rows = (row.flags.split()[0] for row in (*MORE, *COMMAND_LINE_ONLY))
    return [*rows, *PASSED_ON, *IDLE, OPTIONS_FILE[0], *SYNONYMS]
