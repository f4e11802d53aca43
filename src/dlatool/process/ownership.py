"""Tracks what is safe to do in this process, which may belong to a user's program."""

import threading

_may_fork = False
_has_stuck_thread = False


def allow_forks() -> None:
    """Allow forking, in a process that dlatool started and that has no threads or driver yet."""
    global _may_fork
    _may_fork = True


def forbid_forks() -> None:
    """Forbid forking. A driver starts threads of its own, and does not work in a child."""
    global _may_fork
    _may_fork = False


def may_fork() -> bool:
    return _may_fork and threading.active_count() == 1


def note_stuck_thread() -> None:
    global _has_stuck_thread
    _has_stuck_thread = True


def has_stuck_thread() -> bool:
    """Tell whether a thread is stuck in a driver, so that a normal exit could hang."""
    return _has_stuck_thread
