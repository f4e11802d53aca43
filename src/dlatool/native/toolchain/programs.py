"""Running the toolkit's programs. Do it in a child, which tidies up even if the link is killed."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from dlatool import messages
from dlatool.errors import reporting
from dlatool.native.toolchain.compilers import crash_error
from dlatool.process import interrupts, libc
from dlatool.process.children import Outcome
from dlatool.process.endings import ulimit_error

_SCRATCH_PER_BYTE = 16
_SPARE_BYTES = 1 << 20


def has_scratch_room(ptx_bytes: int) -> bool:
    """Check for disk space, since on a full disk ptxas silently assembles truncated PTX."""
    try:
        free = shutil.disk_usage(tempfile.gettempdir()).free
    except OSError:
        return False
    return free > _SCRATCH_PER_BYTE * ptx_bytes + _SPARE_BYTES


def run_ptxas(command: Sequence[str], ptx: bytes) -> tuple[bytes | None, str]:
    # It runs in another folder.
    absolute = [
        re.sub(
            r"^(--options-file=|-optf=)(?!/)", lambda found: f"{found[1]}{os.getcwd()}/", argument
        )
        for argument in command
    ]
    return run_on_files([*absolute, "input.ptx"], {"input.ptx": ptx})


def run_on_files(command: Sequence[str], files: Mapping[str, bytes]) -> tuple[bytes | None, str]:
    """Run a tool on `files` in a scratch folder, and return its output file and its log.

    The names are fixed, so that no temporary path gets into either.
    """
    with scratch_folder() as folder:
        for name, data in files.items():
            (folder / name).write_bytes(data)
        succeeded, printed = run_program([*command, "-o", "output"], folder, cwd=folder)
        output = folder / "output"
        return output.read_bytes() if succeeded and output.exists() else None, printed


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    libc.end_with_parent(os.getppid(), signal.SIGTERM)
    with reporting("use", "a temporary folder"), contextlib.ExitStack() as stack:
        # An interruption while the folder is made or removed would leave it behind.
        with interrupts.held():
            folder = tempfile.TemporaryDirectory()
            stack.callback(_remove_uninterrupted, folder)
        yield Path(folder.name)


def _remove_uninterrupted(folder: tempfile.TemporaryDirectory[str]) -> None:
    with interrupts.held():
        folder.cleanup()


def run_program(command: Sequence[str], scratch: Path, cwd: Path | None = None) -> tuple[bool, str]:
    """Run a tool, and return whether it succeeded and what it printed."""
    messages.log(shlex.join(command))
    with reporting("run", command[0]):
        program = subprocess.run(
            command,
            cwd=cwd,
            env=os.environ | {"TMPDIR": str(scratch), "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            preexec_fn=partial(libc.end_with_parent, os.getpid()),
        )
    printed = os.fsdecode(program.stdout)
    if limit := ulimit_error(program.returncode):
        raise limit
    if program.returncode < 0:
        raise crash_error(command[0], Outcome(None, None, printed, program.returncode))
    return not program.returncode, printed
