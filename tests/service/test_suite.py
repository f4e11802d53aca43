import os
import shutil
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.doubles.build import double_model, tensor
from tests.support.boards import board_tree
from tests.support.commands import DIGITS, DLATOOL, ROOT, environment
from tests.support.networks import write_identity

HEAD = "version: 1\ndefaults: {model: model, inputs: x.npy}\ncases:\n"
TEST = ("test", "set/suite.yaml", "--junit", "junit.xml", "--format", "json")


@pytest.fixture(autouse=True)
def files(own_folder):
    os.mkdir("set")
    write_identity((2, 1, 1), names=["12.10"], path="set/model")
    np.save("set/x.npy", [1, 2])
    np.save("set/other.npy", [1, 3])


@pytest.fixture
def suite(dlatool):
    def suite(text, *options, encoding="utf-8"):
        Path("set/suite.yaml").write_bytes(text.encode(encoding))
        return dlatool(*TEST, *options)

    return suite


def statuses(outcome):
    return {case["name"]: case["status"] for case in outcome.json["cases"]}


def junit():
    cases = ElementTree.parse("junit.xml").iter("testcase")
    return {
        case.get("name"): [
            each.tag for each in case if each.tag not in ("system-err", "properties")
        ]
        for case in cases
    }


def test_the_example(dlatool):
    assert "3 passed" in dlatool("test", DIGITS / "suite.yaml").succeeded().stdout


def test_a_version_1_suite_still_opens(dlatool):
    shutil.copytree(DIGITS, "digits")
    shutil.copy(ROOT / "tests" / "stored" / "suite-v1.yaml", "digits")
    outcome = dlatool("test", "digits/suite-v1.yaml", "--format", "json").succeeded()
    assert statuses(outcome) == {"images": "passed", "picture": "passed"}


def test_one_case_does_not_stop_the_rest(suite):
    outcome = suite(
        HEAD + "- {name: wrong, expect: other.npy}\n- {name: broken, model: absent}\n"
        "- {name: slow, bench: {iterations: 2, warmup: 0, max-latency: {min: 1us}}}\n"
        '- {name: "<a & \\"b\\">\\e[0m é", expect: x.npy}\n'
    ).failed(3)
    assert list(statuses(outcome).values()) == ["failed", "error", "failed", "passed"]
    assert outcome.json["passed"] is False
    assert junit() == {
        "wrong": ["failure"],
        "broken": ["error"],
        "slow": ["failure"],
        '<a & "b">\\x1b[0m é': [],
    }


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_suite_as_people_save_it(suite, encoding):
    text = """version: 1
x-loose: &loose {expect: {12.10_out: other.npy}, atol: 1e-3}
defaults: {model: model, inputs: {12.10: x.npy}, rtol: 0}
cases:
  - {name: 1.10, <<: *loose}
  - {name: no, <<: *loose, atol: 1e0}
  - {name: unchecked}
"""
    outcome = suite(text.replace("\n", "\r\n"), encoding=encoding).failed(1)
    assert statuses(outcome) == {"1.10": "failed", "no": "passed", "unchecked": "passed"}


@pytest.mark.parametrize(
    ("text", "phrases"),
    [
        (HEAD + "- name: a\n  expcet: x.npy", ["suite.yaml:5", "Did you mean 'expect'"]),
        (HEAD + "- name: a\n  atol: 1\n  atol: 2", ["suite.yaml:6", "duplicate key", "line 5"]),
        (HEAD + "- name: a\n  expect: x.npy\n  atol: big", ["suite.yaml:6", "not a number"]),
        (HEAD + "- name: a\n  expect:", ["suite.yaml:5", "no value"]),
        (HEAD + "- name: a\n  atol: 1", ["suite.yaml:4", "--atol needs --expect"]),
        (HEAD + "- name: a\n  duration: 1s", ["under `bench:`"]),
        (HEAD + "- name: a\n  bench: {duraton: 1s}", ["Did you mean 'duration'"]),
        (HEAD + "- name: a\n- name: a", ["suite.yaml:5", "two cases"]),
        (HEAD + "- model: a", ["no name"]),
        (HEAD + "- name: a\n\tcore: 1", ["suite.yaml:5", "tabs"]),
        (HEAD + "- name: a\n---\n" + HEAD, ["another document"]),
        (HEAD, ["no cases"]),
        ("", ["no cases"]),
        ("version: 2\ncases: [a]", ["version 1"]),
        ("require: {dlas: 1}\n" + HEAD + "- name: a", ["suite.yaml:1", "'dla'"]),
        ("x-a: &a [*a]", ["past the limit"]),
        (
            "x-0: &0 []\n" + "".join(f"x-{n + 1}: &{n + 1} [{f'*{n},' * 9}]\n" for n in range(9)),
            ["past the limit"],
        ),
        ("[" * 700, ["past the limit"]),
        ("#" * (2 << 20), ["limit of 1 MiB"]),
    ],
    ids=range(19),
)
def test_a_bad_suite_is_refused(suite, text, phrases):
    suite(text).failed(2, *phrases)
    assert junit() == {"set/suite.yaml": ["error"]}


def test_choosing_cases(suite):
    text = HEAD + "".join(f"- name: {name}\n" for name in ("a1", "a2", "b1", "a3"))
    assert list(statuses(suite(text, "-k", "a"))) == ["a1", "a2", "a3"]
    assert list(statuses(suite(text, "-k", "?1"))) == ["a1", "b1"]
    assert [list(statuses(suite(text, "--shard", f"{n}/3"))) for n in (1, 2, 3)] == [
        ["a1", "a3"],
        ["a2"],
        ["b1"],
    ]
    suite(text, "-k", "typo").failed(2, "no case matches")
    suite(text, "--shard", "0/2").failed(2)


def test_check_needs_no_device_and_runs_nothing(suite):
    np.save("set/long.npy", [1, 2, 3])
    cases = "- {name: ok, backend: dla, output: y.npy}\n- {name: shape, inputs: long.npy}\n"
    cases += "- {name: reference, expect: long.npy}\n- {name: base, bench: {baseline: absent}}"
    outcome = suite("require: {dla: 2}\n" + HEAD + cases, "--check").failed(3)
    assert list(statuses(outcome).values()) == ["valid", "error", "error", "error"]
    assert not os.path.exists("set/y.npy")


def test_junit_never_overwrites_an_input(suite):
    suite(HEAD + "- name: a", "--junit", "set/x.npy").failed(2, "overwrite")


@pytest.fixture
def dla_suite():
    entry = tensor("t", (1, 2, 1, 1), "int8", "chw32")
    Path("set/model").write_bytes(double_model([entry], [entry]))
    np.save("set/two.npy", [[1, 2], [3, 4]])
    Path("set/suite.yaml").write_text(
        HEAD + "- {name: first, inputs: two.npy, timeout: 50ms}\n- {name: second, expect: x.npy}"
    )


def test_a_fault_does_not_poison_later_cases(board, dla_suite):
    outcome = board(*TEST, fault=0x40000001, fault_at=2).failed(6)
    assert statuses(outcome) == {"first": "error", "second": "passed"}


def test_a_driver_that_crashes_or_hangs(board, dla_suite):
    assert "crashed" in board(*TEST, crash="cudlaSubmitTask").failed(6).json["cases"][1]["message"]
    outcome = board(*TEST, "-k", "first", hang="cuStreamSynchronize").failed(6)
    assert "timed out" in outcome.json["cases"][0]["message"]


def test_requirements(board, dla_suite):
    path = Path("set/suite.yaml")
    path.write_text("require: {dla: 2, power-mode: MODE_30W}\n" + path.read_text())
    board(*TEST, "--sysroot", board_tree("agx-orin")).succeeded()
    assert "dla=2 is required" in board(*TEST, "--sysroot", "root", cores=1).failed(4).stdout
    assert junit() == {"first": ["error"], "second": ["error"]}


def test_junit_is_written_on_interruption(board, dla_suite):
    Path("set/suite.yaml").write_text(
        HEAD + "- name: a\n- {name: b, bench: {duration: 1h}}\n- name: c"
    )
    with subprocess.Popen(
        [*DLATOOL, *TEST], env=environment(**board.settings(task_us=2000))
    ) as process:
        while board.entries("call").count("cudlaSubmitTask") < 10:
            assert process.poll() is None
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 143
    assert junit() == {"a": [], "b": ["error"], "c": ["error"]}
    assert board.entries("call").count("cudlaDestroyDevice") == 2


def test_defaults_are_not_lost_by_accident(suite):
    np.save("set/near.npy", [1, 2.001])
    write_identity((2, 1, 1), "float16", path="set/model")
    text = "version: 1\ndefaults: {model: model, inputs: x.npy, atol: 0, bench: {iterations: 1, "
    text += "warmup: 0, max-latency: {p99: 1us}}}\ncases:\n"
    text += "- {name: a, expect: near.npy, exact: No, bench: false}\n"
    text += "- {name: b, bench: {max-latency: min=1h}}"
    assert statuses(suite(text)) == {"a": "failed", "b": "failed"}


def test_no_case_overwrites_what_another_reads(suite):
    suite(HEAD + "- {name: a, output: other.npy}\n- {name: b, expect: other.npy}").failed(
        2, "overwrite"
    )
    suite(HEAD + "- {name: a, bench: {save-baseline: suite.yaml}}").failed(2, "overwrite")
    suite(HEAD + "- {name: a, expct: other.npy}", "--junit", "set/other.npy").failed(2, "expct")
    assert np.load("set/other.npy").tolist() == [1, 3]


def test_a_broken_benchmark_does_not_hide_a_failed_check(suite):
    outcome = suite(HEAD + "- {name: a, expect: other.npy, bench: {baseline: absent}}").failed(3)
    assert "is outside atol 0" in outcome.json["cases"][0]["message"]


@pytest.mark.parametrize(
    "keys", ["output: y.txt", "backend: dla, dump-layers: d", "bench: {save-baseline: no/b}"]
)
def test_check_finds_what_a_run_would_refuse(suite, keys):
    assert statuses(suite(HEAD + f"- {{name: a, {keys}}}", "--check")) == {"a": "error"}


def test_a_default_that_one_case_cannot_use_gets_no_warning(dlatool):
    outcome = dlatool("test", DIGITS / "suite.yaml", "-k", "latency").succeeded()
    assert "no effect" not in outcome.stdout + outcome.stderr
