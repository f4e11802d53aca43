"""Reads the logs of NVIDIA's tools, and rewords them in terms of the user's files."""

import re

from dlatool import messages
from dlatool.errors import LinkError
from dlatool.files.text import SAVE_AS_UTF8
from dlatool.formats.arch import Arch
from dlatool.native.toolchain import toolkit
from dlatool.native.toolchain.compilers import Linked, crash_error
from dlatool.native.toolchain.demangle import demangle
from dlatool.process.children import Outcome

_NOISE = (
    r"INFO: .*LTOIR Container created|Info: CU_JIT_OPTIMIZE_UNUSED|ERROR \d+: \w+$"
    r"|ERROR NVJITLINK_ERROR_\w+: |ptxas fatal *: Ptx assembly aborted"
)
# The severity comes first or after a position. Further on, "error" may be part of a name.
_SEVERITY = r"(?:^|^[\w@]+ *:? |; |: )(error|fatal|warning|info)\b(?![\w(])"
DEFINED_TWICE = r"Linking globals named '([^']+)': symbol multiply defined"
FOR_CUDA_12 = (
    "Give dlatool the source instead, or rebuild the input with an nvcc of the linker's release. "
    "If the target has a CUDA 13 driver, as JetPack 7 does, link with --jetpack 7"
)
_UNRECOGNIZED_OPTION = 1  # a status of nvJitLink
_TOO_NEW = r"Unsupported \.version|newer version|bad input|OUTDATED"
_HINTS = (
    (r"redefinition of (argument|keyword)", "Remove that option from -Xptxas: dlatool sets it."),
    (
        r"max regcount",
        "Compile the callee with -maxrregcount, or relax the kernel's launch bounds.",
    ),
    (
        r"Producer: 'LLVM\d\d|'Debug Info Version'",
        "LTO-IR from a debug build, such as numba's debug=True, needs a newer LLVM than the linker "
        "or the other inputs use. Build that input without debugging, or give it as PTX.",
    ),
    (
        r"Invalid bitcode|Malformed block|parse ",
        "The LTO-IR is truncated or damaged. Build it again.",
    ),
    (r"null character\(s\) ignored", SAVE_AS_UTF8),
    (
        r"open source file|fatal error: .*: No such file",
        "Name the header's folder with -I.",
    ),
    (r"__nv_name_map|instantiate\.cu", "Check --instantiate against the template's declaration."),
    (
        r"invalid value for --gpu-architecture|Unsupported gpu architecture",
        "Check --arch and -gencode. Archs before sm_75 need --cuda 12; "
        "sm_100 and later need --cuda 13.",
    ),
    (
        r"Unknown option|un(supported|recognized) option|not defined for option",
        "Correct the option that the message names.",
    ),
)


class Remarks:
    """Collects a link's warnings and notes. They are cached, so a cache hit repeats them."""

    def __init__(self) -> None:
        self.warnings: dict[str, None] = {}
        self.notes: dict[str, None] = {}

    def warn(self, text: str) -> None:
        self.warnings[text] = None

    def note(self, text: str) -> None:
        self.notes[text] = None

    def take(self, log: str, subject: str | None = None) -> None:
        """Keep the warnings and information in a successful tool's log."""
        for line in lines_of(log):
            if severity_of(line) == "warning":
                self.warn(
                    re.sub(r"(^ptxas )?warning *: *", "", in_users_terms(line, subject), count=1)
                )
            else:
                self.note(in_users_terms(line, subject))


def printed_by(outcome: Outcome, tool: str) -> str:
    """Return what a child printed, less dlatool's own log. Raises if the child failed."""
    printed = messages.pass_on_log(outcome.printed)
    if outcome.error:
        if outcome.error.kind == "bug":
            messages.tell(printed)
        raise outcome.error
    if outcome.death:
        raise crash_error(tool, outcome._replace(printed="\n".join(lines_of(printed))))
    return printed


def lines_of(log: str) -> list[str]:
    lines = (line.removeprefix("@E@").rstrip() for line in log.splitlines())
    return [line for line in lines if line and not re.match(_NOISE, line)]


def severity_of(line: str) -> str | None:
    found = re.search(_SEVERITY, line, re.IGNORECASE)
    return found[1].lower() if found else None


def has_error(log: str) -> bool:
    return any(severity_of(line) in ("error", "fatal") for line in lines_of(log))


def first_error(log: str) -> str:
    errors = (line for line in lines_of(log) if re.search(r"\berror\b", line))
    line = in_users_terms(next(errors, log), None)
    return re.sub(r"(catastrophic )?error: |\. Consider using.*| \(no directories.*", "", line)


def failure(headline: str, log: str, subject: str | None = None, *, major: int | None) -> LinkError:
    """Build the error for a failed tool from its log, with the hint that fits best."""
    lines = [in_users_terms(line, subject) for line in lines_of(log) if severity_of(line) != "info"]
    hints = [hint for pattern, hint in _HINTS if re.search(pattern, log)]
    if re.search(_TOO_NEW, log):
        hints.insert(0, _advice_on_newer_input(major))
    hints.append("Correct the error, and link again.")
    return LinkError("\n".join([headline, *lines[:60]]), hints[0])


def _advice_on_newer_input(major: int | None) -> str:
    # Whoever links with CUDA 12 does so for a driver that takes nothing later.
    if major == 12:
        remedy = FOR_CUDA_12
    else:
        upgrade = toolkit.install_command(["-U", "nvidia-nvjitlink"])
        remedy = f"Run `{upgrade}`, or rebuild the input with an older nvcc"
    return f"The input was made by a newer CUDA than the linker's. {remedy}."


def check_created(linked: Linked, arch: Arch, printed: str, dialect_flags: list[str]) -> None:
    """Raise if nvJitLink refused its options. It does not say which, so the hint guesses."""
    if linked.failed_call != "nvJitLinkCreate":
        return
    linker = "nvJitLink {}.{}".format(*linked.version)
    if dialect_flags:
        raise LinkError(
            f"{linker} cannot read LTO-IR of a newer LLVM, such as a debug build by numba",
            "Build that input without debugging, or give it as PTX.",
        )
    if linked.version < (13, 0):
        hint = "Check --arch, and list the options with -v. For sm_100 and later, use --cuda 13."
    elif arch.number < 75:
        hint = "Use --cuda 12."
    else:
        hint = "Check --arch, and list the options with -v. A newer nvJitLink may accept them."
    problem = f"cannot link for {arch}"
    if linked.status == _UNRECOGNIZED_OPTION:
        problem = f"does not know {arch}, or one of the options"
    raise LinkError("\n".join([f"{linker} {problem}", *lines_of(printed)]), hint)


def in_users_terms(line: str, subject: str | None) -> str:
    """Reword one line of a log. The library knows inputs only as "input0", so names are dropped."""
    place = subject or "PTX"
    line = re.sub(r"^ptxas .{0,40}?, line (\d+); ", lambda found: f"{place}:{found[1]}: ", line)
    line = re.sub(r"^(.{1,4096}?)\((\d+)\): (?=error|warning|catastrophic)", r"\1:\2: ", line)
    line = re.sub(r"^ptxas +\. +", "    ", line)
    line = re.sub(r"\b(error|fatal|warning|info) +:", r"\1:", line)
    line = re.sub(r"(?:, first defined)? in '[^']*'(?=,|$)|(?<=bad input):.*", "", line)
    return re.sub(r"\b_Z\w+", lambda found: demangle(found[0]), line)
