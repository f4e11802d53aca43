"""What the signal that ended a process says of the cause. A status is minus that signal."""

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


def limit_behind(status: int | None) -> FileError | None:
    for number, setting in _LIMITS.items():
        if status == -number:
            return FileError(f"cannot go on: {signal.strsignal(number)}", f"Raise {setting}.")
    return None
