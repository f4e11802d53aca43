"""Seeing what a command shows on a terminal."""

import contextlib
import os
import re
import subprocess
import sys

from tests.support.commands import environment

COLUMNS = 80


def pretend_terminal(monkeypatch, columns=COLUMNS):
    """Make the captured stdout and stderr pass for a terminal without colours."""
    monkeypatch.setenv("COLUMNS", str(columns))
    monkeypatch.setenv("TERM", "dumb")
    for stream in (sys.stdout, sys.stderr):
        monkeypatch.setattr(stream, "isatty", lambda: True, raising=False)


def screen_of(outcome):
    """Each line of both streams. One that is too wide is repeated, as the terminal wraps it."""
    lines = []
    for line in (outcome.stderr + outcome.stdout).splitlines():
        lines += [line] * max(1, -(-len(line) // COLUMNS))
    return lines


def is_command(line):
    return line.startswith("  dlatool ")


def stderr_on_a_terminal(command):
    """Run a command with a real terminal as stderr, and return each status and line it drew."""
    terminal, its_end = os.openpty()
    settings = environment(TERM="xterm", COLUMNS=COLUMNS)
    shown = b""
    with subprocess.Popen(
        command, env=settings, stdout=subprocess.DEVNULL, stderr=its_end
    ) as child:
        os.close(its_end)
        # Reading fails once every process has closed the terminal.
        with contextlib.suppress(OSError):
            while block := os.read(terminal, 4096):
                shown += block
    os.close(terminal)
    assert child.returncode == 0, shown
    return re.split(r"[\r\n]+", shown.decode().replace("\x1b[K", ""))
