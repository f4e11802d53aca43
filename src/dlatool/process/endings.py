"""What the signal that ended a process says of the cause. A status is minus that signal."""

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
    return DeviceError(
        f"the process crashed ({signal.strsignal(-status)}), most likely inside a driver",
        "Read dmesg. With -v, the last call that is logged shows how far it got.",
    )


def _has_used_its_time() -> bool:
    """A shell sets the soft and the hard limit alike, and at the hard one the kernel just kills."""
    used, (_, limit) = os.times(), resource.getrlimit(resource.RLIMIT_CPU)
    return 0 < limit <= math.ceil(used.children_user + used.children_system)


def limit_behind(status: int | None) -> FileError | None:
    if status == -signal.SIGKILL and _has_used_its_time():
        status = -signal.SIGXCPU
    for number, setting in _LIMITS.items():
        if status == -number:
            return FileError(f"cannot go on: {signal.strsignal(number)}", f"Raise {setting}.")
    return None
