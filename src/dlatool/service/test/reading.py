"""From a suite file to requests for `run` and `bench`, through those commands' own options."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dlatool import messages
from dlatool.errors import UsageError, reporting
from dlatool.files.reading import open_input
from dlatool.files.text import SAVE_AS_UTF8, UNREADABLE, decode_text
from dlatool.formats import detect
from dlatool.service.bench.plan import BenchRequest, bench_request
from dlatool.service.info import requirements
from dlatool.service.options import running
from dlatool.service.options.option import Option, Written, closest
from dlatool.service.options.values import SWITCHES
from dlatool.service.run.plan import RunRequest, run_request
from dlatool.service.test.yaml_tree import MAX_FILE_BYTES, Node, SuiteError, parse_yaml

VERSION = "1"

Keys = dict[str, Node]

_TOP_KEYS = ("version", "require", "defaults", "cases")
_PLURALS = {"inputs": "input", "args": "arg", "scales": "scale"}
_TOLERANCES = tuple(option.flag.removeprefix("--") for option in running.TOLERANCES)
# With none of these, a case that has `bench` needs no run of its own.
_REASONS_TO_RUN = ("expect", "labels", "output", "dump-layers", "top")
_RUN = {option.flag.removeprefix("--"): option for option in running.RUN}
_BENCH = {each.flag.removeprefix("--"): each for each in running.BENCH if each != running.MEMORY}


@dataclass(frozen=True, slots=True)
class Case:
    name: str
    run: RunRequest | None
    bench: BenchRequest | None

    @property
    def folders(self) -> Sequence[str]:
        """That it makes, if it succeeds."""
        paths = (
            (self.run.output, self.run.dump_layers and f"{self.run.dump_layers}/")
            if self.run
            else ()
        )
        return [path for path in paths if path and path.endswith("/")]


@dataclass(frozen=True, slots=True)
class Suite:
    folder: str
    require: list[str]
    cases: list[Case]


def read_suite(path: str, backend: str | None = None) -> Suite:
    """`backend` wins over every case's own."""
    with open_input(path, 1 << 40) as (file, size), reporting("read", path):
        data = file.read(MAX_FILE_BYTES)
    try:
        if size > MAX_FILE_BYTES:
            raise SuiteError("it is larger than the limit of 1 MiB", "Split the suite.")
        if (kind := detect.identify(data)) not in (detect.TEXT, detect.UNKNOWN, detect.EMPTY):
            raise detect.wrong_kind(path, kind, "a suite")
        top = _top_level(parse_yaml(decode_text(data)))
        reader = _CaseReader(top.get("defaults"), backend)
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
    def __init__(self, defaults: Node | None, backend: str | None) -> None:
        self._defaults = self._keys(defaults, "`defaults`", ("model", "bench"))
        self._backend = backend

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
        _check_keys(given, [*special, *_RUN, *_PLURALS], _BENCH)
        for key, value in given.items():
            if keys.setdefault(_PLURALS.get(key, key), value) is not value:
                raise SuiteError(
                    f"'{key}' repeats another key of the same meaning", "Keep one.", value.line
                )
        if "bench" in keys and isinstance(keys["bench"].value, dict):
            _check_keys(keys["bench"].value, _BENCH)
        return keys

    def _read(self, node: Node) -> Case:
        own = self._keys(node, "a case", ("name", "model", "bench"))
        keys = _applicable(self._defaults, own) | own
        for required in ("name", "model"):
            if required not in keys or not keys[required].value:
                raise SuiteError(f"this case has no {required}", f"Add `{required}:`.", node.line)
        timing = self._bench_keys(own)
        flags = {key: value for key, value in keys.items() if key in _RUN}
        model, run, bench = _value(keys["model"]), None, None
        try:
            if timing is None or any(
                key in flags for key in (*_REASONS_TO_RUN, *_TOLERANCES, "min-accuracy")
            ):
                run = run_request(model, self._given(_RUN, flags, "backend" in own))
            if timing is not None:
                shared = {key: value for key, value in flags.items() if key in _BENCH}
                own_bench = own["bench"].value if "bench" in own else None
                chose = "backend" in (own | own_bench if isinstance(own_bench, dict) else own)
                bench = bench_request(model, self._given(_BENCH, shared | timing, chose))
        except SuiteError:
            raise
        except UsageError as error:
            raise SuiteError(error.message, error.hint, node.line) from error
        if UNREADABLE in (name := _text(keys["name"])):
            messages.warn(f"the name '{name}' has a byte that is not UTF-8. {SAVE_AS_UTF8}")
        return Case(name, run, bench)

    def _given(
        self, options: Mapping[str, Option], keys: Keys, has_own_backend: bool
    ) -> dict[str, Any]:
        """A backend that is not the case's own is for loadables, and leaves a kernel alone."""
        given = {options[key].name: _parsed(options[key], node) for key, node in keys.items()}
        if self._backend or ("backend" in given and not has_own_backend):
            inherited = given.pop("backend", None)
            given["default_backend"] = self._backend or inherited
        return {name: value for name, value in given.items() if value is not False}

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
    option = _BENCH["max-latency"]
    texts = option.texts_of(_written(option, node))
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


def _parsed(option: Option, node: Node) -> Any:
    written = _written(option, node)
    if option.value is None:
        return _switch(node)
    try:
        return option.parse(option.texts_of(written))
    except UsageError as error:
        hint = error.hint or "`dlatool run --help` and `dlatool bench --help` show the values."
        raise SuiteError(error.message, hint, node.line) from error


def _written(option: Option, node: Node) -> Written:
    if not node.value:
        # An empty value is more often forgotten than meant, and would turn a check off.
        key = option.flag.removeprefix("--")
        raise SuiteError(f"'{key}' has no value", "Give it one, or remove it.", node.line)
    if isinstance(node.value, dict):
        return {name: _value(item) for name, item in node.value.items()}
    if isinstance(node.value, list):
        return [_written(option, item) for item in node.value]
    return _value(node)


def _value(node: Node) -> str:
    if UNREADABLE in (text := _text(node)):
        raise SuiteError(f"'{text}' has a byte that is not UTF-8", SAVE_AS_UTF8, node.line)
    # No shell is there to expand a home folder.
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
    if _text(node).lower() not in SWITCHES:
        raise SuiteError(
            f"'{node.value}' is neither true nor false", "Write true or false.", node.line
        )
    return SWITCHES[_text(node).lower()]


def _check_keys(given: Keys, known: Collection[str], under_bench: Collection[str] = ()) -> None:
    for key, node in given.items():
        if key not in known:
            raise SuiteError(
                f"unknown key '{key}'",
                "It belongs under `bench:`." if key in under_bench else closest(key, known, "keys"),
                node.line,
            )
