"""Running ptxas."""

import os
import shutil
import signal
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from dlatool.errors import reporting
from dlatool.process import libc
from dlatool.process.children import Outcome
from dlatool.process.endings import limit_behind

_SCRATCH_PER_BYTE = 16
_SPARE_BYTES = 1 << 20


def has_scratch_room(ptx_bytes: int) -> bool:
    """ptxas does not notice a full disk, and assembles as much of its own copy as fitted."""
    try:
        free = shutil.disk_usage(tempfile.gettempdir()).free
    except OSError:
        return False
    return free > _SCRATCH_PER_BYTE * ptx_bytes + _SPARE_BYTES


def run_ptxas(command: list[str], ptx: bytes) -> Outcome:
    """Its value is the cubin. Call it in a child, which tidies up even if the link is killed."""
    libc.end_with_parent(os.getppid(), signal.SIGTERM)
    with reporting("use", "a temporary folder"), tempfile.TemporaryDirectory() as folder:
        # Under fixed names, so that no temporary path can get into the result.
        source, cubin = Path(folder, "input.ptx"), Path(folder, "output.cubin")
        source.write_bytes(ptx)
        with reporting("run", command[0]):
            done = subprocess.run(
                [*command, source.name, "-o", cubin.name],
                cwd=folder,
                env=os.environ | {"TMPDIR": folder},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                preexec_fn=partial(libc.end_with_parent, os.getpid()),
            )
        data = cubin.read_bytes() if not done.returncode and cubin.exists() else None
    printed = done.stdout.decode(errors="replace")
    return Outcome(data, limit_behind(done.returncode), printed, done.returncode)
