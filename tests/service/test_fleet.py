"""One suite on many boards, and what it tells of each case."""

import hashlib
import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.doubles.build import double_model, tensor
from tests.support.boards import board_tree
from tests.support.commands import DIGITS
from tests.support.networks import write_identity

HEAD = "version: 1\ndefaults: {model: model, inputs: x.npy%s}\ncases:\n"
QUICK = "iterations: 2, warmup: 0"


@pytest.fixture(autouse=True)
def files(own_folder):
    write_identity((2, 1, 1))
    np.save("x.npy", [1, 2])


@pytest.fixture
def suite(dlatool):
    def suite(cases, *options, defaults=""):
        Path("suite.yaml").write_text(HEAD % defaults + cases)
        return dlatool("test", "suite.yaml", "--junit=junit.xml", *options)

    return suite


def junit(tag):
    return list(ElementTree.parse("junit.xml").iter(tag))


def test_each_board_has_its_own_baselines(suite):
    bench = f", bench: {{{QUICK}, baseline: base/$board/$case.json, max-regression: 100000%}}"
    cases, orin = "- name: a\n- name: ../b", ("--sysroot", board_tree("agx-orin"))
    suite(cases, defaults=bench).failed(3)
    suite(cases, "--update-baselines", "--check", defaults=bench).succeeded()
    assert not os.path.exists("base")
    suite(cases, "--update-baselines", defaults=bench).succeeded()
    suite(cases, "--update-baselines", "-k", "a", *orin, defaults=bench).succeeded()
    assert sorted(map(str, Path("base").rglob("*.json"))) == [
        "base/agx-orin-mode-30w/a.json",
        "base/pc/_._b.json",
        "base/pc/a.json",
    ]
    suite(cases, defaults=bench).succeeded()
    suite(cases, "-k", "a", *orin, defaults=bench).succeeded()


@pytest.mark.parametrize(
    "keys",
    ["bench: {baseline: b.json, max-latency: min=1us}", "expect: y.npy, bench: {baseline: b.json}"],
)
def test_a_case_that_fails_updates_no_baseline(suite, keys):
    np.save("y.npy", [2, 1])
    suite(f"- {{name: a, {keys}}}", "--update-baselines", defaults=f", bench: {{{QUICK}}}").failed(
        1
    )
    assert not os.path.exists("b.json")


def test_cases_that_share_a_baseline_cannot_both_update_it(suite):
    bench = f", bench: {{{QUICK}, baseline: b.json}}"
    suite("- name: a\n- name: b", "--update-baselines", defaults=bench).failed(2, "b.json")
    suite("- name: a\n- name: b", "--update-baselines", "-k", "a", defaults=bench).succeeded()


def test_a_path_that_exists_with_its_dollar_wins(suite):
    np.save("a_pc.npy", [1, 2])
    cases = "- {name: a, expect: {x_out: $case_$board.npy}, output: '${case}1$cases.npy'}"
    suite(cases).succeeded()
    assert os.path.exists("a1$cases.npy")
    np.save("$case_$board.npy", [2, 1])
    suite(cases).failed(1)


def test_a_cases_own_require_skips_it(suite):
    cases = "- {name: a, require: {dla: 9}, model: absent}\n- {name: b, require: {dla: 0}}"
    report = suite(cases, "--format=json").succeeded().json
    assert [case["status"] for case in report["cases"]] == ["skipped", "passed"]
    assert "dla=9 is required" in junit("skipped")[0].get("message")
    suite(cases, "--shard=1/2").succeeded()
    assert "Every case was skipped" in suite(cases, "-k", "a").failed(4).stdout
    assert len(junit("error")) == 1
    suite("- {name: a, require: {dlas: 1}}").failed(2, "suite.yaml:4", "'dla'")


def test_the_terminal_shows_warnings_and_what_was_gated(suite):
    write_identity((5, 1, 1))
    np.save("x.npy", [1.0, 2.0, 3.0, 4.0, 900.0])
    cases = f"- {{name: loud, scale: 1, bench: {{{QUICK}, max-latency: p99=1h}}}}"
    shown = suite(cases).succeeded().stdout
    assert "loud: 20% of x.npy (1 of 5 values) was clipped" in shown
    assert "p99 " in shown.splitlines()[4]


def test_junit_has_the_figures_of_a_case_that_passed(suite):
    Path("labels").write_text("1")
    cases = f"- {{name: a, labels: labels, bench: {{{QUICK}}}}}"
    report = suite(cases, "--sysroot", board_tree("agx-orin"), "--format=json").succeeded().json
    found = {each.get("name"): each.get("value") for each in junit("property")}
    assert (found["board"], found["jetpack"], found["accuracy_top1"]) == (
        "agx-orin-mode-30w",
        "6.2",
        "1.0",
    )
    assert found["sha256"] == hashlib.sha256(Path("model").read_bytes()).hexdigest()
    assert float(found["latency_p99_ms"]) == report["cases"][0]["bench"]["latency_ms"]["p99"]


def test_a_case_that_failed_keeps_its_figures(suite):
    Path("labels").write_text("0")
    bench = f"{{{QUICK}, max-latency: min=1us}}"
    cases = f"- {{name: a, labels: labels, min-accuracy: 1%, bench: {bench}}}"
    row = suite(cases).failed(1).stdout.splitlines()[4]
    assert row.split()[:5] == ["a", "failed", "cpu", "0.00%", "min"]
    found = {each.get("name"): each.get("value") for each in junit("property")}
    assert (found["backend"], found["accuracy_top1"]) == ("cpu", "0.0")
    assert "latency_min_ms" in found


@pytest.mark.parametrize(
    ("cases", "options"),
    [
        ("- name: a", ["--shard=0/2"]),
        ("- name: a", ["--typo"]),
        ("- name: a", ["-k", "typo"]),
        ("- {name: a, output: x.npy}", []),
    ],
)
def test_exit_2_leaves_no_green_results(suite, cases, options):
    suite("- name: a").succeeded()
    suite(cases, *options).failed(2)
    assert [each.get("type") for each in junit("error")] == ["exit 2"]
    assert len(junit("testcase")) == 1


@pytest.mark.parametrize(
    ("cases", "options", "defaults", "phrase"),
    [
        ("- name: a", [], ", min-accuracy: 0.9", ":2: the default `min-accuracy` checks nothing"),
        ("- name: a", [], ", max-steps: 1", "no case has `expect`"),
        ("- {name: a, expect: x.npy}", [], ", max-accuracy-drop: 1%", "`expect` and `labels`"),
        ("- name: a", [], ", bench: {max-regression: 1%}", "no case has `baseline`"),
        ("- name: a", ["-k", "a", "-k", "typo"], "", "no case matches -k typo"),
        ("- {<<: {name: a, top: 1}, <<: {top: 2}}", [], "", ":4: 'top' comes from this <<"),
        ("- name: a", ["--update-baselines"], "", "no case here has a `baseline`"),
    ],
)
def test_what_would_be_left_undone_is_refused(suite, cases, options, defaults, phrase):
    suite(cases, *options, defaults=defaults).failed(2, phrase)


@pytest.mark.parametrize(
    ("cases", "defaults"),
    [
        ("- {name: a, bench: no}", ", bench: {max-latency: min=1us, max-regression: 1%}"),
        ("- {name: a, expect: x.npy, exact: true}", ", atol: 1"),
    ],
)
def test_a_default_that_every_case_overrules_is_only_warned_of(suite, cases, defaults):
    assert "on line 2 applies to no case" in suite(cases, defaults=defaults).succeeded().stderr


def test_two_merges_that_do_not_conflict_are_both_taken(suite):
    np.save("y.npy", [2, 1])
    cases = "- {<<: {name: a, top: 1}, <<: {expect: y.npy, top: 2}, top: 1}"
    assert "warning" not in suite(cases).failed(1).stderr


def test_a_shard_with_no_baseline_to_update_passes(suite):
    cases = "- name: a\n- {name: b, bench: {baseline: b.json}}"
    assert "warning" not in suite(cases, "--update-baselines", "--shard=1/2").succeeded().stderr
    assert not os.path.exists("b.json")


def test_a_default_that_one_case_takes_is_no_cause_for_warning(suite):
    outcome = suite("- name: a\n- {name: b, expect: x.npy}", defaults=", exact: true")
    assert "warning" not in outcome.succeeded().stderr


def test_a_default_tolerance_skips_a_model_that_it_does_not_suit(suite):
    write_identity((2, 1, 1), "float16", path="half")
    np.save("x.npy", [0, 100])
    np.save("y.npy", [1, 100])
    defaults = ", expect: y.npy, max-steps: 1, atol: [0.5, other=9]"
    outcome = suite("- name: a\n- {name: b, model: half}", "--format=json", defaults=defaults)
    assert [case["status"] for case in outcome.json["cases"]] == ["passed", "failed"]


def test_an_outputs_own_tolerance_keeps_the_default_of_the_others(suite):
    write_identity((2, 1, 1), "float16", names=["a", "b"])
    np.savez("x.npz", a=[0, 1000], b=[0, 1000])
    np.savez("y.npz", a_out=[1, 1000], b_out=[1, 1000])
    cases = "- {name: a, inputs: x.npz, expect: y.npz, atol: {a_out: 1}}"
    suite(cases, defaults=", atol: 0.5").failed(1)
    suite(cases, defaults=", atol: {b_out: 1, a_out: 0}").succeeded()


def test_a_fault_in_a_data_set_names_the_sample(board):
    entry = tensor("t", (2, 1, 8, 8), "float16", "chw16")
    Path("model").write_bytes(double_model([entry], [entry]))
    os.mkdir("set")
    for name in "abcde":
        shutil.copy(DIGITS / "seven.png", f"set/{name}.png")
    run = ("run", "model", "-i", "set")
    board(*run, fault=0x40000001, fault_at=2).failed(
        6, "samples 2 (set/c.png) to 3 (set/d.png) of 5"
    )
    board(*run, fault=0x40000001, fault_at=3).failed(6, "sample 4 (set/e.png)", "911")
