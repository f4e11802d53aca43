"""The flags of nvcc's that `link` takes or refuses, so that a Makefile's flags work unchanged."""

from collections.abc import Iterable

from dlatool.options.option import SWITCH, Option
from dlatool.options.values import ValueType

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


def nvcc_option(flags: str, value: ValueType | None = SWITCH, is_keyword: bool = False) -> Option:
    """Declare an option that is there so that Makefiles work unchanged. It has no help line."""
    is_list = value is not None and value.is_list
    return Option(value, flags=flags, many=is_list, is_keyword=is_keyword)


# Handed to nvcc when it compiles a source. Each flag maps to whether it takes a value.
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
# For steps that dlatool does not have, so they only get a warning. They map as above.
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
# Each maps to dlatool's spelling, or to "" if it asks for what dlatool always does.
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
# These ask for other work than linking. Unlisted, some would be read as -o or -l with a value.
OTHER_WORK = (
    *("--compile", "--device-c", "--device-w", "--cuda", "--preprocess", "--lib", "--link"),
    *("--generate-dependencies", "--generate-nonsystem-dependencies", "--ltoir", "--optix-ir"),
    *("--run", "--dryrun", "--clean-targets", "--fdevice-syntax-only", "--relocatable-link"),
    *("--host-linker-script", "--list-gpu-code", "--list-gpu-arch", "--version"),
    *("--tile-only", "--tilebc", "--tilecubin", "--tilefatbin"),
)
# These change nvcc's output in a way that dlatool cannot. Each maps to a hint.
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
        "Leave the flag out, or use nvcc for this step.",
    ),
}
# The flags above whose short name is not just the long name with one dash.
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
    """The one-dash spelling of a flag in these tables."""
    return _SHORT_NAMES.get(flag, flag[1:])


def flags_without_help(options: Iterable[Option]) -> list[str]:
    """One spelling of each nvcc flag that `link` takes, and that has no line in its help."""
    declared = [option.spellings[0] for option in options if not option.help]
    return [*declared, *PASSED_ON, *IDLE, OPTIONS_FILE[0], *SYNONYMS]
