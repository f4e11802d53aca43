"""Reading what NVIDIA's tools say, wherever they say it, and putting it in the user's terms."""

import re
import signal

from dlatool import messages
from dlatool.errors import LinkError
from dlatool.native.toolchain.demangle import demangle
from dlatool.process.children import Outcome

_NOISE = (
    r"INFO: .*LTOIR Container created|Info: CU_JIT_OPTIMIZE_UNUSED|ERROR \d+: \w+$"
    r"|ERROR NVJITLINK_ERROR_\w+: |ptxas fatal *: Ptx assembly aborted"
)
# The severity comes first or after a position. Further on, "error" may be part of a name.
_SEVERITY = r"(?:^|^[\w@]+ *:? |; |: )(error|fatal|warning|info)\b(?![\w(])"
_NEWER_LINKER = (
    "It was made by a newer CUDA than the linker's. Upgrade it (pip install -U nvidia-nvjitlink), "
    "or rebuild the input with an older nvcc."
)
_HINTS = (
    (r"redefinition of (argument|keyword)", "Remove that option from -Xptxas: dlatool sets it."),
    (r"Unsupported \.version|newer version|bad input|OUTDATED", _NEWER_LINKER),
    (
        r"max regcount",
        "Compile the callee with -maxrregcount, or relax the kernel's launch bounds.",
    ),
    (
        r"Invalid bitcode|Malformed block|parse ",
        "The LTO-IR is truncated or damaged. Build it again.",
    ),
    (
        r"could not open source file|cannot open source file",
        "Name the header's folder with -I. NVRTC has no host headers, such as <cstdio>.",
    ),
    (r"Unknown option|unsupported option|not defined for option", "Correct that option."),
)


class Remarks:
    """What a link has to say besides its result. It is stored, to be said again on a hit."""

    def __init__(self) -> None:
        self.warnings: dict[str, None] = {}
        self.notes: list[str] = []

    def warn(self, text: str) -> None:
        self.warnings[text] = None

    def note(self, text: str) -> None:
        self.notes.append(text)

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
    """What a child printed, without our own log, which is passed on. Its failure is raised."""
    printed = messages.pass_on_log(outcome.printed)
    if outcome.error:
        if outcome.error.kind == "bug":
            messages.tell(printed)
        raise outcome.error
    if outcome.death:
        raise LinkError(
            "\n".join([f"{tool} {outcome.death}", *lines_of(printed)]),
            "The system ended it, likely for want of memory. Lower -j, or free some."
            if outcome.status == -signal.SIGKILL
            else "An input is likely damaged: build them again. Otherwise try another version.",
        )
    return printed


def lines_of(log: str) -> list[str]:
    lines = (line.removeprefix("@E@").rstrip() for line in log.splitlines())
    return [line for line in lines if line and not re.match(_NOISE, line)]


def severity_of(line: str) -> str | None:
    found = re.search(_SEVERITY, line, re.IGNORECASE)
    return found[1].lower() if found else None


def has_error(log: str) -> bool:
    return any(severity_of(line) in ("error", "fatal") for line in lines_of(log))


def failure(headline: str, log: str, subject: str | None = None) -> LinkError:
    lines = [in_users_terms(line, subject) for line in lines_of(log) if severity_of(line) != "info"]
    hints = (hint for pattern, hint in _HINTS if re.search(pattern, log))
    return LinkError("\n".join([headline, *lines[:60]]), next(hints, "Correct it, and link again."))


def in_users_terms(line: str, subject: str | None) -> str:
    """The library's own file names are wrong through the bindings, so none is kept."""
    place = subject or "PTX"
    line = re.sub(r"^ptxas .{0,40}?, line (\d+); ", lambda found: f"{place}:{found[1]}: ", line)
    line = re.sub(r"^(.{1,4096}?)\((\d+)\): (?=error|warning|catastrophic)", r"\1:\2: ", line)
    line = re.sub(r"^ptxas +\. +", "    ", line)
    line = re.sub(r"\b(error|fatal|warning|info) +:", r"\1:", line)
    line = re.sub(r"(?:, first defined)? in '[^']*'(?=,|$)|(?<=bad input):.*", "", line)
    return re.sub(r"\b_Z\w+", lambda found: demangle(found[0]), line)
