"""What a Python user reads: `help`, errors, and a report's `repr`."""

import inspect
import pydoc
import re

import numpy as np
import pytest

import dlatool as library
from dlatool.api.calls import keyword_options
from dlatool.api.errors import by_spelling, flags_as_keywords
from dlatool.service.link.request import LinkRequest
from dlatool.service.run.request import RunRequest
from tests.support.commands import DIGITS

MODEL = DIGITS / "digits.loadable"
FUNCTIONS = [name for name in library.__all__ if name.islower()]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_help_describes_every_keyword(name):
    function = getattr(library, name)
    text = pydoc.plain(pydoc.render_doc(function))
    assert "**" not in text
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind == parameter.KEYWORD_ONLY:
            assert re.search(rf"^ +{parameter.name}: .+ = (None|False)\n +\w", text, re.MULTILINE)


def test_help_gives_a_keywords_type_default_and_meaning():
    words = " ".join(library.run.__doc__.split())
    assert "device: int | None = None The CUDA device to use. [default: 0]" in words
    assert "It overrides calib=." in words
    assert "--" not in words


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("--min-cosine needs --expect", "min_cosine= needs expect="),
        ("Add --expect FILE.", "Add expect=FILE."),
        ("Give -i DATA, or use --backend cpu.", "Give input=DATA, or use backend='cpu'."),
        ("Try --mean 1,2.5,3 --std 255 --bgr.", "Try mean=(1, 2.5, 3), std=255, bgr=True."),
        ("Use --core all (or `--scale x=0.5`).", "Use core='all' (or `scale='x=0.5'`)."),
        ("Use --labels folders here", "Use labels='folders' here"),
        ("--limit is 3, but --nothing is", "limit= is 3, but --nothing is"),
        ("See `dlatool run m --top 5`, or --top 1.", "See `dlatool run m --top 5`, or top=1."),
        (
            "--top fails:\n  tool m --top 5\nso --exact",
            "top= fails:\n  tool m --top 5\nso exact=True",
        ),
        ("Run dlatool run m -i x --top 5", "Run dlatool run m -i x --top 5"),
        ("cannot read '--std' or a/-i or --std.npy", "cannot read '--std' or a/-i or --std.npy"),
    ],
)
def test_flags_become_keywords_except_in_commands(text, expected):
    assert flags_as_keywords(text, by_spelling(keyword_options(RunRequest))) == expected


def test_another_tools_flags_stay():
    options = by_spelling(keyword_options(LinkRequest))
    text = "Use nvcc -G -lineinfo, or --no-lto -Xptxas -v."
    expected = "Use nvcc -G -lineinfo, or lto=False, ptxas_options='-v'."
    assert flags_as_keywords(text, options) == expected


def run_loaded(samples):
    with library.load(MODEL, backend="cpu", calib=DIGITS / "digits.cache") as model:
        return model.run(samples)


def map_loaded(samples):
    with library.load(MODEL, backend="cpu", calib=DIGITS / "digits.cache") as model:
        return list(model.map([samples]))


@pytest.mark.parametrize(
    ("call", "keyword"),
    [
        (lambda: library.run(MODEL, min_cosine=0.9), "min_cosine= needs expect="),
        (lambda: library.run(MODEL, input=DIGITS / "seven.npy", backend="cpu"), "calib="),
        (lambda: library.bench(MODEL, iterations=1, duration=1), "duration="),
        (lambda: library.build(DIGITS / "digits.onnx"), "output=DIR"),
        (lambda: library.calibrate(DIGITS / "digits.onnx", "cache"), "input="),
        (lambda: library.inspect(MODEL, require_fit=True), "require_fit=True"),
        (lambda: library.link("a.ptx", maxrregcount=999), "maxrregcount="),
        (lambda: library.info(timeout=0), "timeout="),
        (lambda: library.load(MODEL, backend="cpu", allocator="pool"), "allocator="),
        (lambda: library.compare([1], [1], exact=True, atol=1), "exact=True contradicts atol="),
        (lambda: run_loaded(np.full((1, 1, 8, 8), 1e4, np.float32)), "allow_clipping=True"),
        (lambda: map_loaded(np.full((1, 1, 8, 8), 1e4, np.float32)), "allow_clipping=True"),
    ],
)
def test_an_error_names_keywords(call, keyword):
    with pytest.raises(library.Error) as raised:
        call()
    said = f"{raised.value!r} {raised.value} {raised.value.hint}"
    assert keyword in said
    assert "--" not in re.sub("`.*?`", "", said)


def test_a_reports_repr_is_one_short_line():
    images = DIGITS / "images.npy"
    failed = library.run(
        MODEL,
        input=images,
        calib=DIGITS / "digits.cache",
        labels=DIGITS / "labels.txt",
        min_accuracy=1,
        top=5,
    )
    assert repr(failed).startswith("RunReport(passed=False, ")
    timed = library.bench(MODEL, iterations=1, warmup=0)
    for report in (failed, timed, library.inspect(MODEL), library.inspect(DIGITS / "digits.onnx")):
        assert re.fullmatch(r"\w+Report\(.{0,120}\.\.\.\)", repr(report))


def test_the_log_and_a_reports_hints_name_keywords(caplog):
    caplog.set_level("INFO", "dlatool")
    expected = DIGITS / "float-model-output.npy"
    report = library.run(MODEL, input=DIGITS / "images.npy", scale=0.01, expect=expected)
    for text in (caplog.text, str(report.failures()), str(report.comparisons[0].hints)):
        assert "calib=" in text
        assert "--" not in text


def test_a_warning_names_keywords_and_a_command_keeps_its_flags(caplog):
    report = library.build(DIGITS / "digits.onnx", "out", no_compile=True)
    assert "input=DATA" in report.warnings[0]
    assert caplog.messages == report.warnings
    assert "-i DATA" in report.check_command


def test_a_model_and_a_comparison_have_a_short_repr():
    with library.load(DIGITS / "digits.onnx") as model:
        assert repr(model) == "Model(backend='onnx', inputs=['image'], outputs=['digit'])"
    assert len(repr(library.compare(np.ones(4), np.arange(4.0)))) < 130


def test_a_named_value_is_shown_as_a_mapping():
    options = by_spelling(keyword_options(RunRequest))
    assert flags_as_keywords("Give --scale NAME=VALUE.", options) == "Give scale={NAME: VALUE}."
