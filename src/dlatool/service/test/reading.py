"""From a suite file to requests for `run` and `bench`, through those commands' own options."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dlatool import messages
from dlatool.errors import UsageError, reporting
from dlatool.files.reading import open_input
from dlatool.files.text import SAVE_AS_UTF8, UNREADABLE
from dlatool.formats import detect
from dlatool.options.fields import options_of
from dlatool.options.option import Given, Option
from dlatool.options.yaml_files import (
    MAX_FILE_BYTES,
    check_file_size,
    check_keys,
    lines_of,
    parse_document,
    parsed,
    top_level,
    value_of,
)
from dlatool.options.yaml_tree import (
    Keys,
    LineError,
    YamlNode,
    mapping_of,
    switch_of,
    text_of,
)
from dlatool.service.bench.request import BenchRequest, bench_request
from dlatool.service.info import requirements
from dlatool.service.planning.model_options import ARGUMENT
from dlatool.service.run.request import RunRequest, run_request
from dlatool.service.test.defaults import NEEDS, with_defaults
from dlatool.service.test.places import Places

_TOP_KEYS = ("version", "require", "defaults", "cases")
_PLURALS = {"inputs": "input", "args": "arg", "scales": "scale"}
_RUN = {option.key: option for option in options_of(RunRequest)}
_BENCH = {option.key: option for option in options_of(BenchRequest)}
# With none of these, a case that has `bench` needs no run of its own.
_REASONS_TO_RUN = _RUN.keys() - _BENCH.keys() - {"classes", "allow-missing"}


@dataclass(frozen=True, slots=True)
class Case:
    name: str
    run: RunRequest | None
    bench: BenchRequest | None
    require: list[str]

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


def read_suite(path: str, backend: str | None = None, board: str = "pc") -> Suite:
    """`backend` wins over every case's own. `board` is what $board stands for."""
    folder = os.path.dirname(path) or "."
    with open_input(path, 1 << 40) as (file, size), reporting("read", path):
        data = file.read(MAX_FILE_BYTES)
    with lines_of(path):
        check_file_size(size)
        if (kind := detect.identify(data)) not in (detect.TEXT, detect.UNKNOWN, detect.EMPTY):
            raise detect.wrong_kind(path, kind, "a suite")
        top = top_level(parse_document(data), "suite", _TOP_KEYS, "cases")
        reader = _CaseReader(top.get("defaults"), backend, Places(folder, board, ""))
        return Suite(folder, _requirements(top.get("require")), reader.read_all(top["cases"]))


def _requirements(node: YamlNode | None) -> list[str]:
    wanted = mapping_of(node, "`require`")
    check_keys(wanted, requirements.KEYS)
    texts = []
    for key, value in wanted.items():
        texts.append(f"{key}={text_of(value)}")
        try:
            requirements.parse_requirement(texts[-1])
        except UsageError as error:
            raise LineError(error.message, error.hint, value.line) from error
    return texts


class _CaseReader:
    def __init__(self, defaults: YamlNode | None, backend: str | None, places: Places) -> None:
        self._defaults = self._keys(defaults, "`defaults`", ("model", "bench"))
        self._backend, self._places = backend, places
        # The keys that each case ends up with, and those under `bench` of each that is timed.
        self._case_keys: list[Keys] = []
        self._timing_keys: list[Keys] = []

    def read_all(self, listed: YamlNode) -> list[Case]:
        if not isinstance(listed.value, list):
            raise LineError("`cases` must be a list", "Start each case with a dash.", listed.line)
        cases: dict[str, Case] = {}
        for node in listed.value:
            case = self._read(node)
            if cases.setdefault(case.name, case) is not case:
                raise LineError(f"two cases are named '{case.name}'", "Rename one.", node.line)
        flags = {key: node for key, node in self._defaults.items() if key in _RUN}
        _check_defaults_apply(flags, self._case_keys)
        _check_defaults_apply(_under_bench(self._defaults), self._timing_keys, "bench: ")
        return list(cases.values())

    def _keys(self, node: YamlNode | None, what: str, special: Collection[str]) -> Keys:
        keys: Keys = {}
        given = mapping_of(node, what)
        check_keys(given, [*special, *_RUN, *_PLURALS], _BENCH)
        for key, value in given.items():
            if keys.setdefault(_PLURALS.get(key, key), value) is not value:
                raise LineError(
                    f"'{key}' repeats another key of the same meaning", "Keep one.", value.line
                )
        if "bench" in keys and isinstance(keys["bench"].value, dict):
            check_keys(keys["bench"].value, _BENCH)
        return keys

    def _read(self, node: YamlNode) -> Case:
        own = self._keys(node, "a case", ("name", "model", "bench", "require"))
        keys = with_defaults(self._defaults, own)
        for required in ("name", "model"):
            if required not in keys or not keys[required].value:
                raise LineError(f"this case has no {required}", f"Add `{required}:`.", node.line)
        if UNREADABLE in (name := text_of(keys["name"])):
            messages.warn(f"the name '{name}' has a byte that is not UTF-8. {SAVE_AS_UTF8}")
        self._places = self._places._replace(case=name)
        model, timing = self._places.filled(value_of(keys["model"])), self._bench_keys(own)
        flags = {key: value for key, value in keys.items() if key in _RUN}
        self._case_keys.append(flags)
        if timing is not None:
            self._timing_keys.append(timing)
        inherited = frozenset(_RUN[key].name for key in flags if flags[key] != own.get(key))
        run = bench = None
        try:
            if timing is None or flags.keys() & _REASONS_TO_RUN:
                given = self._given(_RUN, flags, "backend" in own)
                run = run_request(model, {**given, "inherited": inherited})
            if timing is not None:
                shared = {key: value for key, value in flags.items() if key in _BENCH}
                chose = "backend" in own | _under_bench(own)
                given = self._given(_BENCH, shared | timing, chose)
                bench = bench_request(model, {**given, "inherited": inherited - timing.keys()})
        except LineError:
            raise
        except UsageError as error:
            raise LineError(error.message, error.hint, node.line) from error
        return Case(name, run, bench, _requirements(own.get("require")))

    def _given(self, options: Mapping[str, Option], keys: Keys, has_own_backend: bool) -> Given:
        """A backend that is not the case's own is for loadables, and leaves a kernel alone."""
        given = {options[key].name: self._parsed(options[key], node) for key, node in keys.items()}
        if self._backend or ("backend" in given and not has_own_backend):
            inherited = given.pop("backend", None)
            given["default_backend"] = self._backend or inherited
        return {name: value for name, value in given.items() if value is not False}

    def _bench_keys(self, own: Keys) -> Keys | None:
        """None if the case is not to be timed."""
        node = own.get("bench") or self._defaults.get("bench")
        if node is None or (isinstance(node.value, str) and not switch_of(node)):
            return None
        return with_defaults(_under_bench(self._defaults), _under_bench(own))

    def _parsed(self, option: Option, node: YamlNode) -> Any:
        has_paths = option.value and (option.value.is_path or option.value == ARGUMENT)
        return parsed(option, node, self._places.filled if has_paths else str)


def _check_defaults_apply(defaults: Keys, cases: Sequence[Keys], prefix: str = "") -> None:
    """A limit that no case has the means to check would leave the suite passing unchecked."""
    for key, node in defaults.items():
        if any(key in case for case in cases):
            continue
        needed = NEEDS.get(key, ())
        if cases and not any(case.keys() >= set(needed) for case in cases):
            names = " and ".join(f"`{name}`" for name in needed)
            raise LineError(
                f"the default `{prefix}{key}` checks nothing, since no case has {names}",
                f"Give a case {names}, or remove the default.",
                node.line,
            )
        # The cases have turned it off, or have replaced it.
        messages.warn(f"the default `{prefix}{key}` on line {node.line} applies to no case")


def _under_bench(keys: Keys) -> Keys:
    node = keys.get("bench")
    return {} if node is None or isinstance(node.value, str) else mapping_of(node, "`bench`")
