"""Declaring an option on a field is all that a new flag takes."""

from pathlib import Path
from typing import Annotated, NamedTuple

import pytest

from dlatool.cli.tree import cli
from dlatool.errors import UsageError
from dlatool.options import headings, values
from dlatool.options.fields import Nested, check_needs, make_record, option_names, options_by_name
from dlatool.options.option import SWITCH, Option
from tests.support.commands import in_python

# The field is added before anything reads the request, as if it were in the source.
WITH_A_NEW_FIELD = """
import dataclasses, inspect, sys
from typing import Annotated
from dlatool.options import values
from dlatool.options.option import Option
from dlatool.service.run import request

@dataclasses.dataclass(frozen=True)
class RunRequest(request.RunRequest):
    min_recall: Annotated[
        float | None, Option(values.ACCURACY, "Fail below this recall.", needs=("labels",))
    ] = None

request.RunRequest = RunRequest

import dlatool
from dlatool.cli.main import run_command
from dlatool.service.run import run
from dlatool.service.test.reading import read_suite

def show_field(request, *_):
    raise dlatool.Error(f"got {request.min_recall}")

run.run = show_field
run_command(["run", "--help"])
run_command(["run", "model", "--labels=x", "--min-recall=25%"])
run_command(["run", "model", "--min-recall=25%"])
print("suite:", [case.run.min_recall for case in read_suite("suite.yaml").cases])
print("signature:", inspect.signature(dlatool.run).parameters["min_recall"])
try:
    dlatool.run("model", labels="x", min_recall=0.75)
except dlatool.Error as error:
    print("python:", error)
"""
SUITE = """version: 1
defaults: {model: model, min-recall: 50%}
cases: [{name: labelled, labels: x}, {name: unlabelled}]
"""


def test_one_field_is_a_flag_a_suite_key_and_a_keyword():
    Path("suite.yaml").write_text(SUITE)
    outcome = in_python(WITH_A_NEW_FIELD)
    assert "--min-recall SHARE  Fail below this recall." in outcome.stdout
    assert "got 0.25" in outcome.stderr
    assert "--min-recall needs --labels" in outcome.stderr
    assert "suite: [0.5, None]" in outcome.stdout
    assert "signature: min_recall: float | str | None = None" in outcome.stdout
    assert "python: got 0.75" in outcome.stdout


class Inner(NamedTuple):
    fast: Annotated[bool, Option(SWITCH, "Go fast.", needs=("out_file",))] = False
    slow: Annotated[bool, Option(SWITCH, "Go slowly.", heading=headings.GENERAL)] = False
    unwanted: Annotated[bool, Option(SWITCH, "Go away.")] = False


class Outer(NamedTuple):
    inner: Annotated[Inner, Nested(headings.TIMING, without=("unwanted",), help={"fast": "Hurry."})]
    out_file: Annotated[str | None, Option(values.FILE, "Write here.")] = None
    not_an_option: int = 0


def test_a_nested_record_lends_its_options():
    assert option_names(Outer) == ["out_file", "fast", "slow"]
    options = options_by_name(Outer)
    assert (options["fast"].heading, options["fast"].help) == (headings.TIMING, "Hurry.")
    assert options["slow"].heading == headings.GENERAL
    assert make_record(Outer, {"fast": True, "out_file": "x"}) == Outer(Inner(fast=True), "x")


def test_an_option_with_nothing_to_act_on_is_refused():
    check_needs(Outer, {"fast": True, "out_file": "x"})
    with pytest.raises(UsageError, match="--fast needs --out-file"):
        check_needs(Outer, {"fast": True})


@pytest.mark.parametrize("command", cli.commands)
def test_names_and_spellings_are_unique_and_needs_exist(command):
    options = cli.commands[command].options
    names = [option.name for option in options]
    spellings = [spelling for option in options for spelling in option.spellings]
    assert len(set(names)) == len(names)
    assert len(set(spellings)) == len(spellings)
    assert {name for option in options for name in option.needs} <= set(names)
