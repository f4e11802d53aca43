"""Wraps the C library calls that a child process needs and Python does not offer."""

import ctypes
import os
import signal

_SET_PARENT_DEATH_SIGNAL = 1

_libc = ctypes.CDLL(None)


def end_with_parent(parent: int, number: int = signal.SIGKILL) -> None:
    """Have the kernel send this process a signal when its parent ends, however that happens."""
    _libc.prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(number))
    if os.getppid() != parent:
        os.kill(os.getpid(), number)


def flush_c_streams() -> None:
    _libc.fflush(None)
