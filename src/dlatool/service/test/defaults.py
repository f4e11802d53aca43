"""What a case takes from a suite's `defaults`."""

from dlatool.options.fields import options_of
from dlatool.options.yaml_tree import Keys, YamlNode, switch_of
from dlatool.service.bench.request import BenchRequest
from dlatool.service.run.request import RunRequest

# Each key, and the keys without which it has nothing to act on.
NEEDS = {
    option.key: tuple(name.replace("_", "-") for name in option.needs)
    for option in options_of(RunRequest, BenchRequest)
    if option.needs
}
_RIVALS = (
    ("exact", ("atol", "rtol", "max-steps")),
    ("max-steps", ("atol", "rtol")),
    ("iterations", ("duration",)),
    ("resize", ("crop", "letterbox")),
    ("crop", ("letterbox",)),
)
# These hold a limit for each of several things, and one's own must not drop another's default.
_MERGED = ("max-latency", "atol", "rtol")


def with_defaults(defaults: Keys, own: Keys) -> Keys:
    """Without the defaults that would contradict the case, or have nothing to act on."""
    dropped = [key for key, needed in NEEDS.items() if set(needed) - (defaults | own).keys()]
    for one, others in _RIVALS:
        if one in own and (one not in ("exact", "resize") or switch_of(own[one])):
            dropped += others
        if any(other in own and _is_general(own[other]) for other in others):
            dropped.append(one)
    kept = {key: node for key, node in defaults.items() if key not in dropped}
    merged = {
        key: YamlNode(own[key].line, list((_by_name(kept[key]) | _by_name(own[key])).values()))
        for key in _MERGED
        if key in kept and key in own and own[key].value
    }
    return kept | own | merged


def _is_general(node: YamlNode) -> bool:
    return "" in _by_name(node)


def _by_name(node: YamlNode) -> dict[str, YamlNode]:
    """Each NAME=VALUE by its name, in whichever form it was written."""
    if isinstance(node.value, dict):
        return {name: YamlNode(item.line, {name: item}) for name, item in node.value.items()}
    if isinstance(node.value, list):
        return {name: each for item in node.value for name, each in _by_name(item).items()}
    return {(node.value or "").rpartition("=")[0]: node}
