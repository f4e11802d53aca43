"""Building a file once for all of pytest's workers."""

import contextlib
import fcntl
from pathlib import Path


def shared_folder(config, tmp_path_factory, name):
    """A folder that every worker of this run sees."""
    base = tmp_path_factory.getbasetemp()
    if hasattr(config, "workerinput"):
        base = base.parent
    folder = base / name
    folder.mkdir(exist_ok=True)
    return folder


def build_once(path, build):
    """Call `build(path)` unless a worker has done so, and wait if one is doing so now."""
    done = Path(f"{path}.done")
    with _locked(f"{path}.lock"):
        if not done.exists():
            build(path)
            done.touch()
    return path


@contextlib.contextmanager
def _locked(path):
    with open(path, "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
