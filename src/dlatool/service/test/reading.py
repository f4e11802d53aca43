"""From a suite file to requests for `run` and `bench`.

A case's keys are those commands' flags, so each case becomes a command line and is parsed by the
command itself. The two can then never disagree.
"""

import difflib
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from dlatool import files
from dlatool.checks.checker import check_options
from dlatool.errors import UsageError
from dlatool.formats import detect
from dlatool.service.bench.bench import check_request
from dlatool.service.info import requirements
from dlatool.service.requests import BenchRequest, RunRequest
from dlatool.service.test.yaml_tree import MAX_FILE_BYTES, Node, SuiteError, parse_yaml

VERSION = "1"

Keys = dict[str, Node]
Form = Literal["switch", "one", "many"]

_TOP_KEYS = ("version", "require", "defaults", "cases")
_PLURALS = {"inputs": "input", "args": "arg", "scales": "scale"}
_TOLERANCES = ("atol", "rtol", "exact", "min-cosine")
# With none of these, a case that has `bench` needs no run of its own.
_REASONS_TO_RUN = ("expect", "labels", "output", "dump-layers", "top")
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True, slots=True)
class Grammar:
    """A command's long flags, and its own parser."""

    flags: Mapping[str, Form]
    parse: Callable[[list[str]], Any]


@dataclass(frozen=True, slots=True)
class Case:
    name: str
    run: RunRequest | None
    bench: BenchRequest | None


@dataclass(frozen=True, slots=True)
class Suite:
    folder: str
    require: list[str]
    cases: list[Case]


def read_suite(path: str, run: Grammar, bench: Grammar, overrides: Mapping[str, str]) -> Suite:
    """`overrides` are flags that win over every case's own."""
    with files.open_input(path, 1 << 40) as (file, size), files.reporting("read", path):
        data = file.read(MAX_FILE_BYTES)
    try:
        if size > MAX_FILE_BYTES:
            raise SuiteError("it is larger than the limit of 1 MiB", "Split the suite.")
        if (kind := detect.identify(data)) not in (detect.TEXT, detect.UNKNOWN, detect.EMPTY):
            raise detect.wrong_kind(path, kind, "a suite")
        top = _top_level(parse_yaml(files.decode_text(data)))
        reader = _CaseReader(run, bench, top.get("defaults"), overrides)
        return Suite(
            os.path.dirname(path) or ".",
            _requirements(top.get("require")),
            reader.read_all(top["cases"]),
        )
    except SuiteError as error:
        place = f"{path}:{error.line}" if error.line else path
        raise UsageError(f"{place}: {error.message}", error.hint) from error


def _top_level(root: Node) -> Keys:
    # Keys that start with x- are free, as a place for anchors.
    top = {key: node for key, node in _mapping(root, "a suite").items() if not key.startswith("x-")}
    _check_keys(top, _TOP_KEYS)
    if "cases" not in top or not top["cases"].value:
        raise SuiteError(
            "it has no cases", "List them under `cases:`. An empty suite must not pass."
        )
    if "version" not in top:
        raise SuiteError("it has no version", f"Start it with `version: {VERSION}`.")
    if top["version"].value not in (VERSION, f"{VERSION}.0"):
        raise SuiteError(
            f"this dlatool reads suites of version {VERSION}",
            "Upgrade dlatool.",
            top["version"].line,
        )
    return top


def _requirements(node: Node | None) -> list[str]:
    wanted = _mapping(node, "`require`")
    _check_keys(wanted, requirements.KEYS)
    texts = []
    for key, value in wanted.items():
        texts.append(f"{key}={_text(value)}")
        try:
            requirements.parse_requirement(texts[-1])
        except UsageError as error:
            raise SuiteError(error.message, error.hint, value.line) from error
    return texts


class _CaseReader:
    def __init__(
        self, run: Grammar, bench: Grammar, defaults: Node | None, overrides: Mapping[str, str]
    ) -> None:
        self._run, self._bench = run, bench
        self._defaults = self._keys(defaults, "`defaults`", ("model", "bench"))
        self._overrides = {key: Node(0, value) for key, value in overrides.items()}

    def read_all(self, listed: Node) -> list[Case]:
        if not isinstance(listed.value, list):
            raise SuiteError("`cases` must be a list", "Start each case with a dash.", listed.line)
        cases: dict[str, Case] = {}
        for node in listed.value:
            case = self._read(node)
            if cases.setdefault(case.name, case) is not case:
                raise SuiteError(f"two cases are named '{case.name}'", "Rename one.", node.line)
        return list(cases.values())

    def _keys(self, node: Node | None, what: str, special: Collection[str]) -> Keys:
        keys: Keys = {}
        given = _mapping(node, what)
        _check_keys(given, [*special, *self._run.flags, *_PLURALS], self._bench.flags)
        for key, value in given.items():
            if keys.setdefault(_PLURALS.get(key, key), value) is not value:
                raise SuiteError(
                    f"'{key}' repeats another key of the same meaning", "Keep one.", value.line
                )
        if "bench" in keys and isinstance(keys["bench"].value, dict):
            _check_keys(keys["bench"].value, self._bench.flags)
        return keys

    def _read(self, node: Node) -> Case:
        own = self._keys(node, "a case", ("name", "model", "bench"))
        keys = _applicable(self._defaults, own) | own | self._overrides
        for required in ("name", "model"):
            if required not in keys or not keys[required].value:
                raise SuiteError(f"this case has no {required}", f"Add `{required}:`.", node.line)
        timing = self._bench_keys(own)
        flags = {key: value for key, value in keys.items() if key in self._run.flags}
        run = bench = None
        try:
            if timing is None or any(
                key in flags for key in (*_REASONS_TO_RUN, *_TOLERANCES, "min-accuracy")
            ):
                run = _request(self._run, keys["model"], flags)
                check_options(run.checks)
            if timing is not None:
                shared = {key: value for key, value in flags.items() if key in self._bench.flags}
                bench = _request(self._bench, keys["model"], shared | timing | self._overrides)
                check_request(bench)
        except SuiteError:
            raise
        except UsageError as error:
            raise SuiteError(error.message, error.hint, node.line) from error
        return Case(_text(keys["name"]), run, bench)

    def _bench_keys(self, own: Keys) -> Keys | None:
        """None if the case is not to be timed."""
        nodes = [keys["bench"] for keys in (self._defaults, own) if "bench" in keys]
        if not nodes or (isinstance(nodes[-1].value, str) and not _switch(nodes[-1])):
            return None
        merged: Keys = {}
        for node in nodes:
            given = {} if isinstance(node.value, str) else _mapping(node, "`bench`")
            limits = [keys["max-latency"] for keys in (merged, given) if "max-latency" in keys]
            merged = _applicable(merged, given) | given
            if len(limits) == 2:
                # A limit on one statistic must not drop the default limit on another.
                merged["max-latency"] = Node(
                    limits[1].line, _limits(limits[0]) | _limits(limits[1])
                )
        return merged


def _limits(node: Node) -> Keys:
    """A `max-latency` by statistic, in whichever form it was written."""
    texts = (
        argument.removeprefix("--max-latency=")
        for argument in _arguments("max-latency", node, "many")
    )
    return {text.partition("=")[0]: Node(node.line, text.partition("=")[2]) for text in texts}


def _applicable(defaults: Keys, own: Keys) -> Keys:
    """The defaults, without those that would contradict the case or have nothing to act on."""
    dropped: list[str] = []
    if "expect" not in defaults | own:
        dropped += _TOLERANCES
    if "labels" not in defaults | own:
        dropped.append("min-accuracy")
    for one, others in (("exact", ("atol", "rtol")), ("iterations", ("duration",))):
        if one in own and (one != "exact" or _switch(own[one])):
            dropped += others
        if any(other in own for other in others):
            dropped.append(one)
    return {key: value for key, value in defaults.items() if key not in dropped}


def _request(grammar: Grammar, model: Node, flags: Keys) -> Any:
    lines = {key: _arguments(key, node, grammar.flags[key]) for key, node in flags.items()}
    last = ["--", _path(_text(model))]
    try:
        return grammar.parse([argument for line in lines.values() for argument in line] + last)
    except UsageError:
        # Once more, a key at a time, to find the line.
        for key, line in lines.items():
            try:
                grammar.parse(line + last)
            except UsageError as error:
                raise SuiteError(error.message, error.hint, flags[key].line) from error
        raise


def _arguments(key: str, node: Node, form: Form) -> list[str]:
    value = node.value
    if not value:
        # An empty value is more often forgotten than meant, and would turn a check off.
        raise SuiteError(f"'{key}' has no value", "Give it one, or remove it.", node.line)
    if form == "switch":
        return [f"--{key}"] if _switch(node) else []
    if isinstance(value, dict):
        if form == "one" and len(value) > 1:
            raise SuiteError(f"'{key}' takes one value", "Keep one.", node.line)
        texts = [f"{name}={_path(_text(item))}" for name, item in value.items()]
    elif isinstance(value, list) and form == "many":
        return [argument for item in value for argument in _arguments(key, item, form)]
    elif isinstance(value, list):
        texts = [",".join(map(_text, value))]
    else:
        texts = [_path(value)]
    return [f"--{key}={text}" for text in texts]


def _path(text: str) -> str:
    """No shell is there to expand a home folder."""
    return os.path.expanduser(text) if text.startswith("~/") else text


def _mapping(node: Node | None, what: str) -> Keys:
    if node is None or node.value is None:
        return {}
    if not isinstance(node.value, dict):
        raise SuiteError(f"{what} must be a mapping", "Write it as `key: value` lines.", node.line)
    return node.value


def _text(node: Node) -> str:
    if not isinstance(node.value, str):
        raise SuiteError(
            "a single value is needed here", "Give one; quote it if it has [ or {.", node.line
        )
    return node.value


def _switch(node: Node) -> bool:
    if _text(node).lower() not in _SWITCHES:
        raise SuiteError(
            f"'{node.value}' is neither true nor false", "Write true or false.", node.line
        )
    return _SWITCHES[_text(node).lower()]


def _check_keys(given: Keys, known: Collection[str], under_bench: Collection[str] = ()) -> None:
    for key, node in given.items():
        if key not in known:
            close = difflib.get_close_matches(key[:100].lower(), list(known), 1)
            hint = (
                f"Did you mean '{close[0]}'?"
                if close
                else f"The keys here are: {', '.join(known)}."
            )
            raise SuiteError(
                f"unknown key '{key}'",
                "It belongs under `bench:`." if key in under_bench else hint,
                node.line,
            )
