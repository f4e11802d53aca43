"""Explains the signal that ended a process. A `status` is minus that signal's number."""

import math
import os
import resource
import signal

from dlatool.errors import DeviceError, FileError

CRASHES = (
    signal.SIGSEGV,
    signal.SIGBUS,
    signal.SIGABRT,
    signal.SIGILL,
    signal.SIGFPE,
    signal.SIGTRAP,
)
_LIMITS = {signal.SIGXFSZ: "ulimit -f", signal.SIGXCPU: "ulimit -t"}


def crash(status: int) -> DeviceError:
    """Build the error for a process that one of the CRASHES ended."""
    return DeviceError(
        f"the process crashed ({signal.strsignal(-status)}), most likely inside a driver",
        "Check dmesg. Run again with -v: the last call in the log shows where the crash was.",
    )


def _reached_cpu_limit() -> bool:
    """A shell sets the soft and the hard limit alike, and at the hard one the kernel just kills."""
    used = os.times()
    _, limit = resource.getrlimit(resource.RLIMIT_CPU)
    return 0 < limit <= math.ceil(used.children_user + used.children_system)


def ulimit_error(status: int | None) -> FileError | None:
    """Build the error for a process that a ulimit ended. None for any other ending."""
    if status == -signal.SIGKILL and _reached_cpu_limit():
        status = -signal.SIGXCPU
    for number, setting in _LIMITS.items():
        if status == -number:
            return FileError(
                f"stopped by the system: {signal.strsignal(number)}", f"Raise {setting}."
            )
    return None
