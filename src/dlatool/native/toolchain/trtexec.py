"""Finding and running TensorRT's trtexec."""

import contextlib
import math
import os
import re
import select
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from dlatool import messages
from dlatool.errors import UnavailableError, reporting
from dlatool.native.board.releases import (
    Release,
    builds_loadables,
    release_of_tensorrt,
    tensorrt_version,
)
from dlatool.process import libc

INSTALL_THE_COMPILER = "Run `sudo apt install nvidia-l4t-dla-compiler`."
_ON_A_JETSON = "/usr/src/tensorrt/bin/trtexec"
_SECONDS_FOR_HELP = 60
_SECONDS_BETWEEN_LOOKS = 0.5


class Trtexec(NamedTuple):
    path: str
    number: int  # as its banner has it: 8502, or 100300
    flags: frozenset[str]  # that its help offers

    @property
    def version(self) -> tuple[int, int]:
        return tensorrt_version(self.number)

    @property
    def release(self) -> Release:
        """The release of JetPack that it behaves like, with its capabilities."""
        return release_of_tensorrt(self.number)

    @property
    def jetpack(self) -> int:
        return self.release.jetpack

    def __str__(self) -> str:
        return "TensorRT {}.{}".format(*self.version)


def has_trtexec() -> bool:
    """Whether a build would find one by itself. Unlike `find_trtexec`, this runs nothing."""
    return any(map(shutil.which, (_ON_A_JETSON, "trtexec")))


def find_trtexec(chosen: str | None) -> Trtexec | None:
    """None if there is none, and none was chosen."""
    candidates = [chosen] if chosen else [_ON_A_JETSON, "trtexec"]
    path = next(filter(None, map(shutil.which, candidates)), None)
    if path is None and chosen:
        raise UnavailableError(f"{chosen} is not a program", "Correct --trtexec, or leave it out.")
    if path is None:
        return None
    _, printed = run_trtexec([path, "--help"], lambda *_: None, _SECONDS_FOR_HELP)
    if (banner := re.search(r"\[TensorRT v(\d{4,6})\]", printed)) is None:
        hint = "Install JetPack's TensorRT (apt install tensorrt), or name another with --trtexec."
        raise UnavailableError(
            f"{path} does not tell its version: {printed.strip()[-300:] or 'it printed nothing'}",
            INSTALL_THE_COMPILER if "libnvdla_compiler.so" in printed else hint,
        )
    found = Trtexec(path, int(banner[1]), frozenset(re.findall(r"--\w+", printed)))
    if not builds_loadables(found.number):
        raise UnavailableError(
            f"{path} is {found}, which cannot build a loadable",
            "That takes JetPack 5.1 or 6, or on AGX Orin 7.2.2 and later. "
            "To only prepare, add --no-compile.",
        )
    return found


def run_trtexec(
    command: Sequence[str], watch: Callable[[float, str], None], timeout: float = math.inf
) -> tuple[int, str]:
    """Its exit status and its output. `watch` gets the seconds so far and its last line."""
    messages.log(shlex.join(command))
    with reporting("run", command[0]):
        program = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=partial(libc.end_with_parent, os.getpid()),
        )
    assert program.stdout is not None
    printed, started = bytearray(), time.monotonic()
    with program:
        try:
            while (seconds := time.monotonic() - started) < timeout:
                if select.select([program.stdout], [], [], _SECONDS_BETWEEN_LOOKS)[0]:
                    if not (block := os.read(program.stdout.fileno(), 1 << 16)):
                        program.wait()
                        break
                    printed += block
                last_line = printed[-500:].strip().rpartition(b"\n")[2]
                watch(seconds, last_line.decode(errors="replace"))
        finally:
            # With whatever it has started, as a wrapper script would have.
            if program.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(program.pid, signal.SIGKILL)
    return program.returncode, printed.decode(errors="replace")
