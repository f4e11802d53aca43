"""New processes that need not import dlatool again, which is most of a short command's time.

A Python imports it once, runs none of it, and forks for each order that comes on its stdin.
"""

import atexit
import contextlib
import ctypes
import gc
import importlib
import os
import pickle
import pkgutil
import signal
import subprocess
import sys
import tempfile
import threading
import types
from pathlib import Path

from dlatool.errors import UnavailableError

# Each server imports one of these lists, with all submodules of dlatool's own packages.
# A fork costs more the more is loaded, and a link forks several times.
LINKER = ("dlatool.linker", "encodings.utf_32_le")
COMMANDS = (
    "dlatool",
    "PIL.JpegImagePlugin",
    "PIL.PngImagePlugin",
    "cuda.bindings.cudla",
    "cuda.bindings.driver",
    "cuda.bindings.runtime",
    "encodings.utf_32_le",
    "numpy.ma",
    "numpy.random",
    "rich.ansi",
)
# Few of the commands on a board need these, and ONNX Runtime may start threads.
_LEFT_TO_CHILDREN = ("onnx", "onnxruntime")
_READ_AS_A_PROCESS_STARTS = ("LD_", "PYTHON", "LANG", "LC_", "OPENBLAS_")
_MAX_SECONDS = 300
_STREAMS = ("stdin", "stdout", "stderr")

_started = {}


class WarmPython:
    """A server that has imported `modules`, and forks a process for each call."""

    def __init__(self, environment, modules):
        self._lock = threading.Lock()
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, *modules],
            cwd=Path(__file__).parents[2],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.pid = self._process.pid

    def run(self, entry, arguments, environment, stdin=b""):
        """Call `entry` as a program. Returns its exit code, and its stdout and stderr as bytes."""
        with self._lock, tempfile.TemporaryDirectory() as streams:
            for name, content in zip(_STREAMS, (stdin, b"", b""), strict=True):
                Path(streams, name).write_bytes(content)
            # The entry is unpickled in the child, so that what it imports stays out of the server.
            program = pickle.dumps(entry)
            order = (program, list(map(str, arguments)), environment, os.getcwd(), streams)
            pickle.dump(order, self._process.stdin)
            self._process.stdin.flush()
            code = int(self._process.stdout.readline())
            return code, Path(streams, "stdout").read_bytes(), Path(streams, "stderr").read_bytes()

    def stop(self):
        self._process.communicate()


def python_for(environment, modules=COMMANDS):
    """The server whose children are as if they had been started with `environment`."""
    settings = frozenset(
        (name, value)
        for name, value in environment.items()
        if name.startswith(_READ_AS_A_PROCESS_STARTS)
    )
    key = (settings, modules)
    if key not in _started:
        _started[key] = WarmPython(environment, modules)
    return _started[key]


def with_constants(constants, entry):
    """Call `entry` with constants replaced, each named in full. It is for shortening long waits."""
    for name, value in constants.items():
        module, _, constant = name.rpartition(".")
        getattr(importlib.import_module(module), constant)  # so that a stale name fails
        setattr(sys.modules[module], constant, value)
    return entry()


def run_script(script):
    """Run a script as `python -c` would."""
    module = types.ModuleType("__main__")
    sys.modules["__main__"] = module
    exec(script, vars(module))


def with_quick_exit(entry):
    """Call `entry`, and end as Python does, except that no module is taken apart.

    That would copy every page that is shared with the server, and cost more than most commands.
    """
    try:
        sys.exit(entry())
    except SystemExit as ending:
        code = ending.code or 0
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    # C's exit, at which the doubles report leaks.
    ctypes.CDLL(None).exit(code)


def stop_all():
    while _started:
        _started.popitem()[1].stop()


def _import_all(modules):
    # With None in its place, importing a library fails, and so does whatever needs it.
    sys.modules.update(dict.fromkeys(_LEFT_TO_CHILDREN))
    for name in modules:
        module = importlib.import_module(name)
        if name.startswith("dlatool"):
            _import_submodules(module)
    for name in _LEFT_TO_CHILDREN:
        del sys.modules[name]


def _import_submodules(package):
    for entry in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        with contextlib.suppress(ImportError, UnavailableError):
            module = importlib.import_module(entry.name)
            if entry.ispkg:
                _import_submodules(module)


def _serve(modules):
    gc.disable()
    _import_all(modules)
    # Or each child's collections would copy every page that it shares.
    gc.freeze()
    gc.enable()
    while sys.stdin.buffer.peek():
        order = pickle.load(sys.stdin.buffer)
        child = os.fork()
        if not child:
            _be_the_program(*order)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
    os._exit(0)


def _be_the_program(program, arguments, environment, folder, streams):
    for descriptor, name in enumerate(_STREAMS):
        with open(Path(streams, name), "ab" if descriptor else "rb") as stream:
            os.dup2(stream.fileno(), descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = arguments
    signal.alarm(_MAX_SECONDS)
    entry = pickle.loads(program)
    sys.exit(entry())


if __name__ == "__main__":
    # The entries that come by pickle are in this module under its real name.
    importlib.import_module(__spec__.name)._serve(sys.argv[1:])
