"""What users read: the verdict first, one screen, whole words, and each warning once."""

import re
from pathlib import Path

import numpy as np
import pytest

from dlatool import messages
from dlatool.networks.names import MARK
from dlatool.service.render.tables import facts, table, text, to_text
from tests.support.commands import DIGITS
from tests.support.networks import write_identity
from tests.support.onnx_models import MODELS, PHOTOS, Net, needs_real_models
from tests.support.terminals import COLUMNS, is_command, pretend_terminal, screen_of

YUNET = MODELS / "yunet_n_320_320.onnx"
SENTENCE = "Give --min-sample-cosine a lower limit for '/model.24/m.0/Conv_output_0', or -Xtrtexec"


@pytest.fixture
def on_screen(dlatool, monkeypatch):
    """Run a command that must pass and fit the screen, and return its stdout."""

    def on_screen(*arguments, verdict):
        pretend_terminal(monkeypatch)
        outcome = dlatool(*arguments).succeeded()
        lines = screen_of(outcome)
        assert len(lines) <= 24, "\n".join(lines)
        assert [line for line in lines if len(line) > COLUMNS and not is_command(line)] == []
        assert verdict in outcome.stdout.splitlines()[0]
        return outcome.stdout

    return on_screen


def save_many_heads(count=30):
    """Each output has a long name, a rewritten pool before it, and a part for the tail."""
    net = Net()
    x = net.conv(net.input([1, 3, 16, 16]), 3, 8, 3)
    pooled = net.node("MaxPool", x, kernel_shape=[9, 9], pads=[4] * 4)
    hidden = net.node("Sub", x, net.node("Mul", pooled, 0.1))
    names = [f"/model.24/heads.{index}/Exp_output_0" for index in range(count)]
    for name in names:
        net.node("Exp", net.conv(hidden, 8, 4), output=name)
    np.save("x.npy", net.random.normal(size=(4, 3, 16, 16)).astype("f4"))
    return net.save(*names)


@pytest.mark.parametrize("precision", [[], ["--int8", "--method=minmax"]])
def test_a_model_of_many_outputs_fits_the_screen(on_screen, dlatool, precision):
    model = save_many_heads()
    on_screen("inspect-module", model, verdict="Yes")
    build = ("build", model, "-o", "out", "-i", "x.npy", "--no-compile", *precision)
    on_screen(*build, verdict="ready to compile")
    on_screen("inspect-module", "out", verdict="build folder")
    run = ("run", "out", "-i", "x.npy")
    on_screen(*run, "-o", "saved/", verdict="4 samples")
    check = (*run, "--expect", model, "--min-cosine", 0.9)
    summary = on_screen(*check, verdict="PASSED")
    assert "cosine of each of 30 outputs is at least 0.9" in summary
    assert "--details shows" in summary
    in_full = dlatool(*check, "--details").succeeded().stdout
    assert all(f"/heads.{index}/" in in_full for index in range(30))
    assert "--details" not in in_full


def test_a_ranking_of_tensors_fits_the_screen(on_screen, dlatool):
    int8 = ("--int8", "--method=minmax", "-i", "x.npy", "--no-compile")
    dlatool("build", save_many_heads(), "-o", "out", *int8).succeeded()
    ranking = ("run", "out", "-i", "x.npy", "--layers")
    bars = re.findall("#+", on_screen(*ranking, verdict="4 samples"))
    assert len(bars) >= 5
    assert "Its nodes" in dlatool(*ranking, "--details").succeeded().stdout


@needs_real_models
def test_real_models_fit_the_screen(on_screen):
    on_screen("inspect-module", MODELS / "yolox_nano.onnx", verdict="Yes")
    on_screen("inspect-module", YUNET, verdict="Yes")
    samples = ("-i", PHOTOS, "--resize", "--limit", 1)
    on_screen("build", YUNET, "-o", "out", *samples, "--no-compile", verdict="ready to compile")
    on_screen("inspect-module", "out", verdict="build folder")
    on_screen("run", "out", *samples, "--expect", YUNET, "--min-cosine", 0.99, verdict="PASSED")


def test_loadables_and_caches_fit_the_screen(on_screen):
    for path in DIGITS.glob("digits.*"):
        Path(path.name).symlink_to(path)
    Path("images.npy").symlink_to(DIGITS / "images.npy")
    run = ("run", "digits.loadable", "--calib", "digits.cache", "-i", "images.npy")
    checks = ("--labels", DIGITS / "labels.txt", "--expect", "digits.onnx", "--min-agreement=90%")
    on_screen(*run, *checks, verdict="PASSED")
    model = write_identity((4, 1, 1), names=[f"input{index}" for index in range(20)])
    on_screen("inspect-module", model, verdict="loadable")
    scales = "".join(f"tensor{index}: 3c010204\n" for index in range(500))
    Path("long.cache").write_text(f"TRT-100300-EntropyCalibration2\n{scales}")
    on_screen("inspect-module", "long.cache", verdict="500 scales")


def test_device_code_fits_the_screen(on_screen, dlatool):
    kernels = [
        f"__global__ void kernel{index}(float *x) {{ *x = {index}; }}" for index in range(30)
    ]
    Path("many.cu").write_text("\n".join(kernels))
    dlatool("link", "many.cu", "--arch", "orin", "-o", "many.cubin").succeeded()
    on_screen("inspect-module", "many.cubin", "--max-registers", 255, verdict="PASSED")


def test_what_a_flag_asks_for_is_not_cut_short(dlatool):
    listing = dlatool("inspect-module", save_many_heads(), "--layers").succeeded().stdout
    assert len(re.findall(r"(?m)^Exp_\d+", listing)) == 30


def test_a_folder_is_narrow_in_a_pipe_too(dlatool):
    dlatool("build", save_many_heads(), "-o", "out", "--no-compile").succeeded()
    for flags, width in (([], 80), (["--details"], 100)):
        shown = dlatool("inspect-module", "out", *flags).succeeded().stdout
        assert max(map(len, shown.splitlines())) <= width


def test_constants_are_not_called_refused(dlatool):
    net = Net()
    weights = net.node("Exp", net.node("Neg", net.weights(4, 3, 1, 1)))
    model = net.save(net.node("Conv", net.input([1, 3, 8, 8]), weights))
    shown = dlatool("inspect-module", model).succeeded().stdout
    assert "2 removed" in shown
    assert not re.search("refused|risky", shown, re.IGNORECASE)


def test_a_warning_is_printed_once(dlatool):
    np.save("x.npy", np.eye(9)[1:7])
    np.save("labels.npy", np.arange(2, 8))
    model = write_identity((9, 1, 1), "float16")
    run = ("run", model, "-i", "x.npy", "--labels=labels.npy", "--min-accuracy=50%")
    warnings = dlatool(*run, "--format=json").json["warnings"]
    outcome = dlatool(*run, "--details")
    assert warnings
    assert all((outcome.stderr + outcome.stdout).count(warning) == 1 for warning in warnings)


@pytest.mark.parametrize("width", [20, 33, 40, 60, 80])
def test_no_word_is_broken(width):
    rows = [[SENTENCE.split()[6], "1.5 ms", SENTENCE]]
    words = set(SENTENCE.split())
    for part in (text(SENTENCE), facts([("Label", SENTENCE)]), table(["A", ">B", "C"], rows)):
        lines = to_text([part], width).splitlines()
        assert words <= set(" ".join(lines).split())
        assert all(len(line) <= width or len(line.split()) == 1 for line in lines)


def test_messages_wrap_at_spaces_on_a_terminal_and_commands_do_not(capfd, monkeypatch):
    command = f"dlatool build {'long-name-' * 6}.onnx -o out --no-compile"
    hint = messages.with_command(f"{SENTENCE}, or `dlatool info --format json`:", command)
    with messages.on_stderr():
        messages.tell_labelled("hint", hint)
        assert capfd.readouterr().err == f"hint: {hint}\n"
        pretend_terminal(monkeypatch, 40)
        messages.tell_labelled("hint", hint)
    *prose, last = capfd.readouterr().err.splitlines()
    assert last == f"  {command}"
    assert max(map(len, prose)) <= 40
    assert " ".join([*prose, last]).split() == ["hint:", *hint.split()]
    assert "`dlatool info --format json`" in prose[-1]


def test_an_error_wraps_on_a_terminal(dlatool, monkeypatch):
    pretend_terminal(monkeypatch, 30)
    outcome = dlatool("build", save_many_heads(1), "-o", "out", "--int8", "--no-compile").failed(2)
    assert max(map(len, outcome.stderr.splitlines())) <= 30
    assert "--calib" in outcome.stderr


def test_internal_names_never_show(dlatool, capfd):
    name = f"softmax{MARK}14"
    model = write_identity((4, 1, 1), "float16", [name])
    np.save("x.npy", np.ones((1, 4, 1, 1), "f2"))
    np.save("wrong.npy", np.arange(4, dtype="f2").reshape(1, 4, 1, 1))
    Path("in.cache").write_text(f"TRT-100300-EntropyCalibration2\n{name}: 3c010204\n")
    for command in (
        ("inspect-module", model, "--details", "--layers"),
        ("inspect-module", "in.cache"),
        ("run", model, "-i", "x.npy", "--expect", "wrong.npy", "--top", 1, "--details"),
    ):
        outcome = dlatool(*command)
        assert "softmax" in outcome.stdout
        assert MARK not in outcome.stdout + outcome.stderr
    with messages.on_stderr():
        messages.warn(f"'{name}' overflows")
    assert capfd.readouterr().err == "warning: 'softmax' (rewritten) overflows\n"
