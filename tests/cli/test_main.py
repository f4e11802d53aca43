import subprocess
import sys

import pytest

from dlatool import __version__
from dlatool.cli.tree import cli
from dlatool.nvdla.hardware import CONFIGURATIONS
from dlatool.options.shared_fields import NVDLA_CONFIGS
from tests.support.commands import DIGITS, DLATOOL, environment, in_python

INSPECT = ["inspect-module", str(DIGITS / "digits.loadable")]


def test_version(dlatool):
    assert dlatool("--version").succeeded().stdout == f"dlatool {__version__}\n"


@pytest.mark.parametrize("command", [[], *([name] for name in cli.commands)])
def test_help_ends_with_examples(dlatool, command):
    lines = dlatool(*command, "-h").succeeded().stdout.splitlines()
    examples = "\n".join(lines[lines.index("Examples:") :]).replace("\\\n", "")
    assert examples.splitlines()[-1].startswith("  dlatool ")


def test_no_command_is_a_usage_error(dlatool):
    dlatool().failed(2, "Commands:")


@pytest.mark.parametrize(
    ("arguments", "code"),
    [(["--typo"], 2), (["model", "--timeout", "10"], 2), (["absent"], 3), (["."], 3)],
)
def test_a_failure_is_a_document_too(dlatool, arguments, code):
    report = dlatool("run", *arguments, "--format=json").failed(code).json
    assert report["schema_version"] == 1
    assert report["error"]["code"] == code
    assert report["error"]["message"]
    assert report["error"]["hint"]


@pytest.mark.parametrize(
    "line",
    [
        "run model --labels=a --labels=b",
        "run model --min-cosine=0.999 --min-cosine=0.5",
        "bench model --baseline=a --baseline=b",
        "build model -o out --min-cosine=0.999 --min-cosine=0.5",
        "inspect-module code --max-registers=8 --max-registers=80",
    ],
)
def test_a_second_check_never_drops_the_first(dlatool, line):
    flag = line.split()[-1].partition("=")[0]
    dlatool(*line.split()).failed(2, f"{flag} is given more than once")


def test_a_later_setting_overrides_and_a_check_may_be_repeated(dlatool):
    run = ("run", DIGITS / "digits.onnx", "-i", DIGITS / "images.npy", "--format=json")
    run += ("--labels", DIGITS / "labels.txt", "--min-accuracy=0.5", "--min-accuracy=50%")
    outcome = dlatool(*run, "--limit=3", "--limit=2").succeeded()
    assert (outcome.json["samples"], outcome.json["passed"]) == (2, True)
    assert "--limit is given more than once; only the last counts" in outcome.stderr


def test_a_bug_is_exit_70_with_its_traceback(dlatool, monkeypatch):
    monkeypatch.setattr("dlatool.service.inspect_module.inspect.read_bytes", lambda *_: 1 / 0)
    outcome = dlatool(*INSPECT)
    assert outcome.code == 70
    assert "Traceback" in outcome.stderr


@pytest.mark.parametrize("arguments", [INSPECT, ["--help"], ["run", "-h"], ["--version"]])
def test_a_reader_that_stops_early_changes_nothing(arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*DLATOOL, *arguments], env=environment(), **pipes) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_report_that_cannot_be_written_is_exit_3():
    with open("/dev/full", "w") as full:
        assert subprocess.run([*DLATOOL, *INSPECT], env=environment(), stdout=full).returncode == 3


def test_a_closed_stdout_changes_nothing():
    command = [
        "bash",
        "-c",
        '"$@" >&- <&-',
        "-",
        *DLATOOL,
        "test",
        DIGITS / "suite.yaml",
        "-k",
        "accuracy",
    ]
    done = subprocess.run(command, env=environment(), stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, b"[1/1] accuracy: passed\n")


def test_the_choices_are_the_known_hardware():
    assert set(NVDLA_CONFIGS) == set(CONFIGURATIONS)


def modules_loaded_by(arguments):
    script = (
        "import sys; from dlatool.cli.main import run_command; "
        "assert run_command(sys.argv[1:]) == 0; print(*sys.modules, file=sys.stderr)"
    )
    command = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, env=environment(), capture_output=True, text=True, check=True)
    modules = done.stderr.split()
    return {*modules, *(name.partition(".")[0] for name in modules)}


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["--help"], {"numpy", "rich", "yaml", "PIL", "ctypes", "dlatool.options"}),
        ([*INSPECT, "--format", "json"], {"rich", "yaml", "PIL"}),
        (
            ["run", INSPECT[1], "-i", DIGITS / "seven.npy", "--scale=0.01", "--backend=cpu"],
            {"yaml", "PIL"},
        ),
    ],
)
def test_commands_load_only_what_they_use(arguments, unwanted):
    assert not modules_loaded_by(arguments) & unwanted


def test_no_commands_help_loads_anything_heavy():
    script = f"""
    import sys
    from dlatool.cli.main import run_command
    for command in {list(cli.commands)}:
        assert run_command([command, "--help"]) == 0
    print(*sys.modules, file=sys.stderr)
    """
    assert not set(in_python(script).stderr.split()) & {"numpy", "rich", "yaml", "PIL", "onnx"}


def test_link_loads_nothing_heavy(build_input):
    arguments = ["link", *build_input("solo.ptx"), "-o", "out.cubin"]
    heavy = {"numpy", "rich", "yaml", "PIL", "cuda", "onnx"}
    assert not modules_loaded_by(arguments) & heavy
    assert not modules_loaded_by(arguments) & {*heavy, "ctypes", "pickle", "dlatool.linker.plan"}
