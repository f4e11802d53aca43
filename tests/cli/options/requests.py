"""Each command's table of options, and the request that it builds from a line."""

import copy
import dataclasses

import click
import pytest

import dlatool
from dlatool.api.calls import read_keywords
from dlatool.checks.options import Tolerances
from dlatool.cli.command import TableOption
from dlatool.cli.link import CommandLine
from dlatool.cli.tree import cli
from dlatool.errors import UsageError
from dlatool.options import nvcc
from dlatool.options.option import record
from dlatool.options.running import RUN
from dlatool.service.bench.request import bench_request
from dlatool.service.build.request import build_request
from dlatool.service.calibrate.calibrate import Method
from dlatool.service.info.gather import InfoRequest
from dlatool.service.inspect_module.inspect import inspect_request
from dlatool.service.link.request import link_request
from dlatool.service.planning.model_options import ModelOptions
from dlatool.service.run.request import run_request
from dlatool.service.test.runner import SuiteRequest
from tests.cli.options.python_calls import keywords_of

PYTHON_CALLS = {"load": ("model",), "compare": ([0], [0])}
_BUILDERS = {
    "info": lambda path, given: record(InfoRequest, given),
    "inspect-module": inspect_request,
    "run": run_request,
    "bench": bench_request,
    "test": lambda path, given: record(SuiteRequest, given, suite=path),
    "calibrate": lambda path, given: (ModelOptions.of(path, given), Method.of(given)),
    "build": build_request,
    "link": lambda path, given: link_request([path], given),
    "load": ModelOptions.of,
    "compare": lambda path, given: record(Tolerances, given),
}


def _top_context():
    """With the real settings, since a command keeps the help option that it first makes."""
    return click.Context(cli, **cli.context_settings)


def options_of(command):
    """As the command itself has them, so that none can be added unseen."""
    if command in PYTHON_CALLS:
        with pytest.raises(UsageError) as raised:
            getattr(dlatool, command)(*PYTHON_CALLS[command], zzzz=1)
        names = raised.value.hint.removeprefix("The keywords here are: ").rstrip(".").split(", ")
        rows = {row.name: row for row in RUN}
        return [rows[name] for name in names]
    parameters = cli.commands[command].get_params(_top_context())
    rows = [parameter.row for parameter in parameters if isinstance(parameter, TableOption)]
    return [*rows, *nvcc.MORE, *nvcc.COMMAND_LINE_ONLY] if command == "link" else rows


def spellings_of(row):
    return row.flags.replace("/", " ").split()


def given_by(command, words):
    """The options, as the command's own front end reads them."""
    if command == "link":
        return CommandLine(words).given
    if command in PYTHON_CALLS:
        keywords = keywords_of(word for word in words if word.startswith("--"))
        keywords.pop("input", None)
        return read_keywords(keywords, options_of(command))
    reader = copy.copy(cli.commands[command])
    reader.callback = lambda given, **others: given
    return reader.invoke(reader.make_context(command, list(words), _top_context()))


def request_for(command, words):
    return _fields_of(_BUILDERS[command]("model", given_by(command, words)))


def _fields_of(value):
    """Without `given`, which lists an option whether or not any field takes it."""
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    elif hasattr(value, "_fields"):
        names = value._fields
    else:
        return [_fields_of(item) for item in value] if isinstance(value, tuple) else value
    return {name: _fields_of(getattr(value, name)) for name in names if name != "given"}
