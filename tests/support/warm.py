"""New processes that need not import dlatool again, which is most of a short command's time.

A Python imports it once, runs none of it, and forks for each order that comes on its stdin.
"""

import gc
import importlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

_IMPORTED_ONCE = (
    "PIL.PngImagePlugin",
    "cuda.bindings.cudla",
    "cuda.bindings.driver",
    "dlatool.cli.main",
    "dlatool.cli.process",
    "dlatool.cli.tree",
    "dlatool.data.pictures",
    "dlatool.linker.link",
    "dlatool.runtime.stages.cpu.cpu_stage",
    "dlatool.runtime.stages.dla",
    "dlatool.runtime.stages.kernel.kernel_stage",
    "dlatool.service.render.progress",
    "dlatool.service.render.run",
    "dlatool.service.test.runner",
    "numpy.ma",
    "numpy.random",
)
_READ_AS_A_PROCESS_STARTS = ("LD_", "PYTHON", "LANG", "LC_", "OPENBLAS_")
_MAX_SECONDS = 300
_STREAMS = ("stdin", "stdout", "stderr")

_started = {}


class WarmPython:
    def __init__(self, environment):
        self._turn = threading.Lock()
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            cwd=Path(__file__).parents[2],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.pid = self._process.pid

    def run(self, entry, arguments, environment, stdin=b""):
        """Call `entry` as a program. Returns its exit code, and its stdout and stderr as bytes."""
        with self._turn, tempfile.TemporaryDirectory() as streams:
            for name, content in zip(_STREAMS, (stdin, b"", b""), strict=True):
                Path(streams, name).write_bytes(content)
            order = (entry, list(map(str, arguments)), environment, os.getcwd(), streams)
            pickle.dump(order, self._process.stdin)
            self._process.stdin.flush()
            code = int(self._process.stdout.readline())
            return code, Path(streams, "stdout").read_bytes(), Path(streams, "stderr").read_bytes()

    def stop(self):
        self._process.communicate()


def python_for(environment):
    key = frozenset(
        setting
        for setting in environment.items()
        if setting[0].startswith(_READ_AS_A_PROCESS_STARTS)
    )
    if key not in _started:
        _started[key] = WarmPython(environment)
    return _started[key]


def with_constants(constants, entry):
    """Call `entry` with constants replaced, each named in full. It is for shortening long waits."""
    for name, value in constants.items():
        module, _, constant = name.rpartition(".")
        getattr(importlib.import_module(module), constant)  # so that a stale name fails
        setattr(sys.modules[module], constant, value)
    return entry()


def stop_all():
    while _started:
        _started.popitem()[1].stop()


def _serve():
    for name in _IMPORTED_ONCE:
        importlib.import_module(name)
    # Or each child's collections, the last above all, would copy every page that it shares.
    gc.freeze()
    while sys.stdin.buffer.peek():
        order = pickle.load(sys.stdin.buffer)
        if not (child := os.fork()):
            _be_the_program(*order)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


def _be_the_program(entry, arguments, environment, folder, streams):
    for descriptor, name in enumerate(_STREAMS):
        with open(Path(streams, name), "ab" if descriptor else "rb") as stream:
            os.dup2(stream.fileno(), descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = arguments
    signal.alarm(_MAX_SECONDS)
    # An ordinary exit, at which the doubles report leaks.
    sys.exit(entry())


if __name__ == "__main__":
    _serve()
