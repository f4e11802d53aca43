"""--help, as it looks on terminals of different widths."""

import re
import shlex
import textwrap
from pathlib import Path

import pytest

from dlatool.cli.tree import cli
from dlatool.service.test.reading import read_suite
from tests.cli.options.requests import given_by
from tests.support.commands import DIGITS, ROOT

LARGE_COMMANDS = ["run", "bench", "build", "link"]


@pytest.fixture
def help_of(dlatool, monkeypatch):
    def help_of(*command, columns=80):
        monkeypatch.setenv("COLUMNS", str(columns))
        return dlatool(*command, "--help").succeeded().stdout

    return help_of


def words_in(text):
    """Less the marks that continue a command or a comment on the next line."""
    return [word for word in text.split() if word not in ("\\", "#")]


def under(heading, text):
    return re.search(rf"^{heading}:\n((?:  .*\n)+)", text, re.MULTILINE)[1]


@pytest.mark.parametrize("command", [[], *([name] for name in cli.commands)], ids=str)
def test_no_word_or_flag_is_broken_across_lines(help_of, command):
    context = cli.make_context("dlatool", [], resilient_parsing=True, terminal_width=100_000)
    if command:
        context = cli.commands[command[0]].make_context(
            command[0], [], context, resilient_parsing=True
        )
    unwrapped = words_in(context.get_help())
    for columns in range(60, 121):
        text = help_of(*command, columns=columns)
        assert words_in(text) == unwrapped, columns
        # The terminal would break a longer line anywhere.
        assert max(map(len, text.splitlines())) <= columns


@pytest.mark.parametrize("command", LARGE_COMMANDS)
def test_flags_are_grouped_under_the_same_headings_in_the_manual(help_of, command):
    text = help_of(command)
    page = (ROOT / "man" / f"dlatool-{command}.1").read_text()
    headings = re.findall(r"^\.SS (.*)", page, re.MULTILINE)
    sizes = [len(re.findall(r"^  -", under(heading, text), re.MULTILINE)) for heading in headings]
    assert max(sizes) <= 12
    assert sum(sizes) == 1 + sum(bool(option.help) for option in cli.commands[command].options)


@pytest.mark.parametrize("command", cli.commands)
def test_each_example_can_be_pasted_from_a_narrow_terminal(help_of, command):
    lines = under("Examples", help_of(command, columns=60)).replace("\\\n", "").splitlines()
    pasted = [words for line in lines if (words := shlex.split(line, comments=True))]
    assert pasted == [shlex.split(example.command) for example in cli.commands[command].examples]
    for words in pasted:
        assert words[:2] == ["dlatool", command]
        given_by(command, words[2:])


def test_the_sample_suite_is_valid(help_of):
    Path("suite.yaml").write_text(textwrap.dedent(under("A sample suite", help_of("test"))))
    accuracy, latency = read_suite("suite.yaml").cases
    assert accuracy.run.checks.min_accuracy == 0.75
    assert latency.bench.gates.max_latency == (("p99", 0.005),)


def test_inspect_is_inspect_module(dlatool):
    arguments = (DIGITS / "digits.loadable", "--layers")
    expected = dlatool("inspect-module", *arguments).succeeded().stdout
    assert dlatool("inspect", *arguments).succeeded().stdout == expected


def test_details_changes_no_document(dlatool):
    arguments = ("inspect-module", DIGITS / "digits.loadable", "--format=json")
    assert dlatool(*arguments, "--details").succeeded().json == dlatool(*arguments).json
