"""Running dlatool from tests."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from dlatool.cli.main import run_command
from dlatool.cli.process import main
from dlatool.process import isolated
from tests.support import warm

ROOT = Path(__file__).parents[2]
DIGITS = ROOT / "examples" / "digits"
DLATOOL = [sys.executable, "-m", "dlatool"]


@dataclass
class Outcome:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout, parse_constant=_not_json)

    def succeeded(self):
        assert self.code == 0, self.stderr
        return self

    def failed(self, code, *phrases):
        assert self.code == code, self.stderr
        assert "Traceback" not in self.stderr
        for phrase in phrases:
            assert phrase in self.stderr, self.stderr
        return self


def _not_json(constant):
    raise AssertionError(f"{constant} is not JSON")


class InProcess:
    def __init__(self, capture):
        self._capture = capture

    def __call__(self, *arguments):
        self._capture.readouterr()
        code = run_command([str(argument) for argument in arguments])
        return Outcome(code, *self._capture.readouterr())


def environment(**settings):
    # The source folder is named so that a checkout can be tested without installing it.
    paths = os.pathsep.join(filter(None, [str(ROOT / "src"), os.environ.get("PYTHONPATH")]))
    # BLAS's threads spin as they start, which is a quarter of a short command's processor time.
    defaults = {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"}
    return os.environ | defaults | {name: str(value) for name, value in settings.items()}


def in_python(script, **settings):
    """Run a script that must succeed in a new interpreter, and return what it did."""
    command = [sys.executable, "-c", textwrap.dedent(script)]
    done = subprocess.run(
        command, env=environment(**settings), capture_output=True, text=True, timeout=300
    )
    return Outcome(done.returncode, done.stdout, done.stderr).succeeded()


def in_subprocess(*arguments, **settings):
    command = [*DLATOOL, *map(str, arguments)]
    done = subprocess.run(
        command, env=environment(**settings), capture_output=True, text=True, timeout=300
    )
    return Outcome(done.returncode, done.stdout, done.stderr)


def in_warm_python(script, **settings):
    """Like `in_python`, for a script that does not mind what is already imported."""
    return _fork(partial(warm.run_script, textwrap.dedent(script)), [], settings).succeeded()


def in_warm_process(*arguments, entry=main, **settings):
    """Like `in_subprocess`, for a test that is not about how the command starts or ends."""
    return _fork(partial(warm.with_quick_exit, entry), arguments, settings)


def _fork(entry, arguments, settings):
    variables = environment(**settings)
    code, stdout, stderr = warm.python_for(variables).run(entry, arguments, variables)
    return Outcome(code, stdout.decode(), stderr.decode())


def ask_warm_interpreter(order):
    """In place of the new one, which a command in this process starts for each isolated job."""
    variables = environment()
    # A pickle spells out the module of each function in it.
    if b"dlatool.service" in order or b"dlatool.native.cuda" in order:
        python = warm.python_for(variables)
    else:
        python = warm.python_for(variables, warm.LINKER)
    _, answer, printed = python.run(isolated.serve, [python.pid], variables, order)
    return answer, printed


class Board:
    """Keyword arguments are the doubles' settings: fail="cuInit:100" sets DOUBLE_FAIL."""

    def __init__(self, doubles, ledger):
        self._doubles = doubles
        self._ledger = ledger

    def settings(self, libraries=("driver", "cudla"), **doubles):
        self._ledger.unlink(missing_ok=True)
        folders = [str(self._doubles / name) for name in libraries]
        path = os.pathsep.join(filter(None, [*folders, os.environ.get("LD_LIBRARY_PATH")]))
        named = {f"DOUBLE_{name.upper()}": value for name, value in doubles.items()}
        return {
            "LD_LIBRARY_PATH": path,
            "DOUBLE_LEDGER": self._ledger,
            "DLATOOL_BACKEND": "auto",
            **named,
        }

    def __call__(self, *arguments, entry=main, **settings):
        outcome = in_warm_process(*arguments, entry=entry, **self.settings(**settings))
        if "fail" not in settings:
            assert self.entries("violation") == []
        return outcome

    def python(self, script, **settings):
        return in_warm_python(script, **self.settings(**settings))

    def cold_python(self, script, **settings):
        return in_python(script, **self.settings(**settings))

    def entries(self, kind):
        return [line.partition(" ")[2] for line in self.lines() if line.startswith(f"{kind} ")]

    def lines(self):
        return self._ledger.read_text().splitlines() if self._ledger.exists() else []
