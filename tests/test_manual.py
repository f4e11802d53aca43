"""The manual pages and completions, in the real programs that read them."""

import os
import pty
import re
import select
import shutil
import subprocess
from pathlib import Path

import pytest

from dlatool.cli.tree import cli
from manual import generated_files
from tests.support.commands import ROOT

COMPLETIONS = [
    ("dlatool insp", "inspect-module"),
    ("dlatool bench --max-lat", "--max-latency"),
    ("dlatool run --backend g", "gpu"),
    ("dlatool link --arch xa", "xavier"),
    ("dlatool link --arch=th", "thor"),
    ("dlatool run uniq", "unique.loadable"),
    ("dlatool run --calib uniq", "unique.loadable"),
]
SHELLS = {
    "bash": (["bash", "--norc"], f"source {ROOT}/completions/dlatool.bash"),
    "zsh": (["zsh", "-f"], f"fpath+={ROOT}/completions; autoload compinit; compinit -uD"),
}


def needs(program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")


def test_nothing_has_drifted():
    paths = [*ROOT.glob("man/*"), *ROOT.glob("completions/*"), *ROOT.glob("src/**/*.pyi")]
    assert {str(path.relative_to(ROOT)): path.read_text() for path in paths} == generated_files(), (
        "run `make manual`"
    )


@pytest.mark.parametrize("name", ["dlatool", *(f"dlatool-{name}" for name in cli.commands)])
def test_a_page_renders_cleanly(name):
    needs("man")
    command = ["man", "--warnings", "-l", ROOT / "man" / f"{name}.1"]
    shown = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"MANWIDTH": "80"}
    )
    assert (shown.returncode, shown.stderr) == (0, "")
    assert {"OPTIONS", "EXAMPLES", "EXIT STATUS", "ENVIRONMENT"} <= set(shown.stdout.splitlines())


def test_every_variable_is_in_the_manual():
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    documented = set(re.findall(r"DLATOOL_\w+", (ROOT / "man" / "dlatool.1").read_text()))
    assert set(re.findall(r"DLATOOL_\w+", source)) == documented


@pytest.mark.parametrize(("typed", "expected"), COMPLETIONS)
def test_fish(typed, expected):
    needs("fish")
    Path("unique.loadable").touch()
    script = f"source {ROOT}/completions/dlatool.fish; complete -C '{typed}'"
    assert expected in subprocess.check_output(["fish", "--no-config", "-c", script], text=True)


@pytest.mark.parametrize("shell", SHELLS)
def test_pressing_tab(shell):
    needs(shell)
    Path("unique.loadable").touch()
    command, setup = SHELLS[shell]
    lines = [
        setup,
        'dlatool() { echo "$*" >> typed; }',
        *(f"{typed}\t" for typed, _ in COMPLETIONS),
        "exit",
    ]
    terminal, its_end = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), its_end)
    settings = os.environ | {"TERM": "xterm", "PS1": "ready>", "HISTFILE": os.devnull}
    with subprocess.Popen(["setsid", "--ctty", *command], env=settings, **streams):
        for line in lines:
            shown = b""
            # Typing ahead of the prompt would reach the terminal, and not the line editor.
            while b"ready>" not in shown.rpartition(b"\n")[2]:
                assert select.select([terminal], [], [], 60)[0]
                shown += os.read(terminal, 4096)
            os.write(terminal, f"{line}\n".encode())
            while b"\n" not in os.read(terminal, 1):
                pass
    completed = Path("typed").read_text().splitlines()
    assert [re.split("[ =]", line)[-1] for line in completed] == [
        expected for _, expected in COMPLETIONS
    ]


def test_no_summary_is_cut_short_at_80_columns():
    context = cli.make_context("dlatool", [], resilient_parsing=True, terminal_width=78)
    summaries = cli.get_help(context).split("Commands:")[1].split("Examples:")[0]
    assert "run " in summaries
    assert "..." not in summaries
