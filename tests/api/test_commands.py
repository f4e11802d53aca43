"""The commands as functions: the same reports, from keywords."""

import dataclasses
import inspect
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import dlatool as library
from dlatool.cli.tree import cli
from dlatool.service.render.documents import report_document
from tests.support.commands import DIGITS, ROOT, environment, in_python
from tests.support.networks import write_identity

MODEL, CALIB = DIGITS / "digits.loadable", DIGITS / "digits.cache"
X = np.random.default_rng(0).integers(-100, 101, (2, 3, 4, 5))


def as_json(report):
    with pytest.raises(dataclasses.FrozenInstanceError):
        setattr(report, dataclasses.fields(report)[0].name, None)
    return json.loads(report_document(report, "json"))


def test_importing_loads_nothing():
    script = """
    import sys
    before = set(sys.modules)
    import dlatool
    print(*set(sys.modules) - before)
    """
    assert in_python(script).stdout == "dlatool\n"


def test_everything_public_is_there_and_documented():
    page = (ROOT / "docs" / "python.md").read_text()
    for name in library.__all__:
        assert getattr(library, name).__doc__
        assert re.search(rf"\b{name}\b", page)
    assert not hasattr(library, "typo")


@pytest.mark.parametrize("command", sorted(cli.commands.keys() - {"test"}))
def test_every_option_is_a_typed_keyword(command):
    function = getattr(library, command.removesuffix("-module"))
    parameters = inspect.signature(function).parameters
    options = {option.name for option in cli.commands[command].options if option.is_keyword}
    assert options - parameters.keys() <= {"format", "verbose", "details"}
    assert all(parameter.annotation != parameter.empty for parameter in parameters.values())


def test_run(dlatool):
    labels, images = DIGITS / "labels.txt", DIGITS / "images.npy"
    report = library.run(
        MODEL, input={"image": images}, calib=CALIB, labels=labels, min_accuracy=1, top=2
    )
    options = ("--calib", CALIB, "--labels", labels, "--min-accuracy=1", "--top=2", "--format=json")
    assert as_json(report) == dlatool("run", MODEL, "-i", images, *options).failed(1).json
    assert report.passed is False


def test_link(link, build_input):
    printed = link(
        "kernel.ptx scale.ltoir -arch=sm_87 -O0 --fmad=false --no-cache --format json"
    ).json
    with ThreadPoolExecutor(1) as pool:
        options = {"arch": "sm_87", "optimisation": 0, "fmad": False, "no_cache": True}
        result = pool.submit(library.link, [Path("kernel.ptx"), "scale.ltoir"], **options).result()
    assert result.data == Path("out.cubin").read_bytes()
    assert as_json(result) == printed | {"output": None}
    assert library.link(*build_input("solo.cu"), output="k.ptx").data == Path("k.ptx").read_bytes()
    with pytest.raises(library.Error, match="'scale' is not defined") as raised:
        library.link(["kernel.ptx"])
    assert raised.value.exit_code == 5


def test_inspect_and_info(dlatool, build_input):
    (cubin,) = build_input("solo.cubin")
    printed = dlatool("inspect-module", cubin, "--max-registers=1", "--format=json").json
    assert as_json(library.inspect(cubin, max_registers=1)) == printed
    assert as_json(library.inspect(MODEL)) == dlatool("inspect-module", MODEL, "--format=json").json
    report = as_json(library.info(require={"dla": 9}))
    assert report["libraries"] == dlatool("info", "--format=json").json["libraries"]
    assert report["passed"] is False


def test_bench_takes_seconds(dlatool):
    report = library.bench(MODEL, duration=0.01, warmup=0, max_latency={"p99": 1e-7, "min": "1h"})
    assert [(gate.limit_ms, gate.passed) for gate in report.gates] == [
        (pytest.approx(1e-4), False),
        (3_600_000, True),
    ]
    assert report.iterations >= 10


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"expcet": "y.npy"}, "Did you mean 'expect'"),
        ({"core": -1}, "core="),
        ({"core": True}, "core="),
        ({"timeout": 0}, "longer than zero"),
        ({"resize": "no"}, "True or False"),
        ({"input": X}, "dlatool.load"),
        ({"expect": []}, "nothing would be checked"),
        ({"atol": 1}, "atol= needs expect="),
        ({"output": ""}, "not a path"),
    ],
)
def test_bad_keywords(options, phrase):
    with pytest.raises(library.Error) as raised:
        library.run(MODEL, **options)
    assert raised.value.exit_code == 2
    assert phrase in f"{raised.value} {raised.value.hint}"


@pytest.mark.parametrize(
    ("dtype", "scale", "reference", "options"),
    [
        ("float16", None, X + 0.5, {}),
        ("float16", None, X * 127.0, {"atol": 0.05, "rtol": 0.1}),
        ("float16", None, X.transpose(0, 2, 3, 1) * 2.0, {"min_cosine": 0.99}),
        ("int8", None, X + 1, {}),
        ("int8", 0.1, X + 1, {"exact": True}),
        ("int8", 0.1, X * 0.1, {}),
    ],
)
def test_compare_judges_as_run_does(dlatool, dtype, scale, reference, options):
    np.save("x.npy", X)
    np.save("reference.npy", reference)
    path, scales = write_identity(X.shape[1:], dtype), scale and {"x_out": scale}
    report = library.run(path, input="x.npy", expect="reference.npy", scale=scales, **options)
    with library.load(path, scale=scales) as model:
        outputs = model.run(X)
    for form in (reference, "reference.npy", {"x_out": reference}):
        assert [library.compare(outputs, form, scale=scale, **options)] == report.comparisons


def test_compare_on_plain_arrays():
    assert library.compare([1.0, 2.0], [1.04, 2.0], atol=0.05).passed
    assert not library.compare([1.0, 2.0], [1.06, 2.0], atol=0.05).passed
    assert not library.compare([1.0, np.nan], [1.0, np.nan], atol=9).passed
    assert "wrong shape" in library.compare(np.ones((2, 3)), np.ones((3, 2))).hints[0]
    assert not library.compare(np.ones((2, 3)), np.ones(3))


def test_the_example_and_the_page():
    example = [sys.executable, "-m", "pytest", "--noconftest", "-p", "no:cacheprovider", DIGITS]
    settings = environment(DLATOOL_BACKEND="cpu")
    assert "3 passed" in subprocess.check_output(example, env=settings, text=True)
    Path("examples").symlink_to(ROOT / "examples")
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    assert in_python("\n".join(blocks), DLATOOL_BACKEND="cpu").stdout.startswith("7\n")
