"""Settings that make the tests' processes cheaper, and change no result."""

import contextlib
import ctypes
import gc
import os

# Page faults are a fifth of the tests' time on a virtual machine, so ask for huge pages.
# The thresholds start where glibc's own would end up in a long process.
_MALLOC = (
    "glibc.malloc.hugetlb=1",
    f"glibc.malloc.mmap_threshold={32 << 20}",
    f"glibc.malloc.trim_threshold={64 << 20}",
)
# mallopt's parameters, as <malloc.h> numbers them.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def tune_workers():
    """Prepare the environment of pytest's workers, which read it as they start."""
    os.environ.setdefault("GLIBC_TUNABLES", ":".join(_MALLOC))
    # After each product, OpenBLAS's threads would spin on the core that another worker needs.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")


def untune_children():
    """Let the programs that a test starts allocate as they would for a user."""
    if os.environ.get("GLIBC_TUNABLES") == ":".join(_MALLOC):
        del os.environ["GLIBC_TUNABLES"]


def collect_garbage_rarely():
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)


def keep_freed_memory():
    """Make malloc reuse even its largest blocks, in place of new pages for each."""
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


@contextlib.contextmanager
def keeping_freed_memory():
    """Do so for a while, and then give it back, since spare memory would loosen later limits."""
    keep_freed_memory()
    try:
        yield
    finally:
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 65536)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        libc.malloc_trim(0)
