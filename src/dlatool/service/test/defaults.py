"""What a case takes from its suite's `defaults`."""

from collections.abc import Sequence

from dlatool import messages
from dlatool.options.fields import options_of
from dlatool.options.yaml_tree import Keys, LineError, YamlNode, switch_of
from dlatool.service.bench.request import BenchRequest
from dlatool.service.run.request import RunRequest

_OPTIONS = {option.key: option for option in options_of(RunRequest, BenchRequest)}
# A key, and the keys that it contradicts.
_CONFLICTS = {
    "exact": ("atol", "rtol", "max-steps"),
    "max-steps": ("atol", "rtol"),
    "iterations": ("duration",),
    "resize": ("crop", "letterbox"),
    "crop": ("letterbox",),
}
# These have a limit for each of several names. Setting one name keeps the others' defaults.
_MERGED_BY_NAME = ("max-latency", "atol", "rtol")


def with_defaults(defaults: Keys, case: Keys) -> Keys:
    """Add the defaults to a case's keys, less any that contradict it or have nothing to act on."""
    present = defaults.keys() | case.keys()
    contradicted = _contradicted_by(case)
    keys = {}
    for key, node in defaults.items():
        if key not in contradicted and present.issuperset(_needs(key)):
            keys[key] = node
    for key, node in case.items():
        if key in _MERGED_BY_NAME and key in keys and node.value:
            merged = _by_name(keys[key]) | _by_name(node)
            keys[key] = YamlNode(node.line, list(merged.values()))
        else:
            keys[key] = node
    return keys


def check_defaults_apply(defaults: Keys, cases: Sequence[Keys], prefix: str = "") -> None:
    """Refuse a default limit that no case can check, since the suite would pass unchecked."""
    for key, node in defaults.items():
        if any(key in case for case in cases):
            continue
        needed = _needs(key)
        if cases and not any(case.keys() >= set(needed) for case in cases):
            names = " and ".join(f"`{name}`" for name in needed)
            raise LineError(
                f"the default `{prefix}{key}` checks nothing, since no case has {names}",
                f"Give a case {names}, or remove the default.",
                node.line,
            )
        # Every case has turned it off, or has replaced it.
        messages.warn(f"the default `{prefix}{key}` on line {node.line} applies to no case")


def _needs(key: str) -> list[str]:
    """The keys without which this key has nothing to act on."""
    if key not in _OPTIONS:
        return []
    return [name.replace("_", "-") for name in _OPTIONS[key].needs]


def _contradicted_by(case: Keys) -> set[str]:
    contradicted: set[str] = set()
    for key, others in _CONFLICTS.items():
        if _is_set(key, case):
            contradicted.update(others)
        if any(other in case and _has_unnamed_value(case[other]) for other in others):
            contradicted.add(key)
    return contradicted


def _is_set(key: str, case: Keys) -> bool:
    """Whether a case has a key, and has not just turned its switch off."""
    if key not in case:
        return False
    return _OPTIONS[key].value is not None or switch_of(case[key])


def _has_unnamed_value(node: YamlNode) -> bool:
    return "" in _by_name(node)


def _by_name(node: YamlNode) -> dict[str, YamlNode]:
    """Index each NAME=VALUE by its name, whether it is written as text, a list or a mapping."""
    if isinstance(node.value, dict):
        return {name: YamlNode(item.line, {name: item}) for name, item in node.value.items()}
    if isinstance(node.value, list):
        entries: dict[str, YamlNode] = {}
        for item in node.value:
            entries |= _by_name(item)
        return entries
    name, _, _ = (node.value or "").rpartition("=")
    return {name: node}
