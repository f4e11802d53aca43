"""What dlatool knows of the process that it is in, which may be someone else's."""

import threading

_may_fork = False
_has_stuck_thread = False


def allow_forks() -> None:
    """For a process that dlatool has started, and so knows to have no threads and no driver."""
    global _may_fork
    _may_fork = True


def forbid_forks() -> None:
    """A driver has threads of its own from the start, and is of no use in a child."""
    global _may_fork
    _may_fork = False


def may_fork() -> bool:
    return _may_fork and threading.active_count() == 1


def note_stuck_thread() -> None:
    global _has_stuck_thread
    _has_stuck_thread = True


def has_stuck_thread() -> bool:
    """If so, an orderly exit could wait for ever."""
    return _has_stuck_thread
