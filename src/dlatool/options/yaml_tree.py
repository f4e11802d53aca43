"""YAML as a tree that remembers its lines, and in which every scalar is still text.

Left to itself, YAML reads `12.10` as 12.1, `1e-3` as a word and `no` as false. Here the flag that
takes a value decides what it means.
"""

from dataclasses import dataclass

import yaml

from dlatool.errors import UsageError
from dlatool.options.values import SWITCHES

# With aliases expanded, since a few lines of them can stand for billions.
MAX_VALUES = 200_000
MAX_DEPTH = 20

_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"


@dataclass(frozen=True, slots=True)
class YamlNode:
    line: int  # of its key, if it has one
    value: "str | list[YamlNode] | dict[str, YamlNode] | None"


Keys = dict[str, YamlNode]


class LineError(UsageError):
    def __init__(self, message: str, hint: str | None = None, line: int | None = None) -> None:
        super().__init__(message, hint)
        self.line = line


def parse_yaml(text: str) -> YamlNode:
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        has_tab = "\\t" in (error.problem or "")
        raise LineError(
            ", ".join(filter(None, (error.context, error.problem))),
            "Indent with spaces, not tabs."
            if has_tab
            else "Correct the YAML; quote a value that has : or #.",
            mark.line + 1 if mark else None,
        ) from error
    except (yaml.YAMLError, ValueError) as error:
        raise LineError(
            f"it is not YAML text: {str(error).splitlines()[0]}", "Check the path."
        ) from error
    except RecursionError as error:
        raise _too_much(None) from error
    return (
        YamlNode(1, None)
        if root is None
        else _Converter().convert(root, root.start_mark.line + 1, 0)
    )


def mapping_of(node: YamlNode | None, what: str) -> Keys:
    if node is None or node.value is None:
        return {}
    if not isinstance(node.value, dict):
        raise LineError(f"{what} must be a mapping", "Write it as `key: value` lines.", node.line)
    return node.value


def text_of(node: YamlNode) -> str:
    if not isinstance(node.value, str):
        raise LineError(
            "a single value is needed here", "Give one; quote it if it has [ or {.", node.line
        )
    return node.value


def switch_of(node: YamlNode) -> bool:
    if text_of(node).lower() not in SWITCHES:
        raise LineError(
            f"'{node.value}' is neither true nor false", "Write true or false.", node.line
        )
    return SWITCHES[text_of(node).lower()]


class _Converter:
    def __init__(self) -> None:
        self._values_left = MAX_VALUES

    def convert(self, node: yaml.Node, line: int, depth: int) -> YamlNode:
        is_scalar = isinstance(node, yaml.ScalarNode)
        self._values_left -= 1 + (len(node.value) // 64 if is_scalar else 0)
        if self._values_left < 0 or depth > MAX_DEPTH:
            raise _too_much(line)
        if is_scalar:
            if "\0" in node.value:
                raise LineError("a value holds a NUL character", "Remove it.", line)
            return YamlNode(line, None if node.tag == _NULL else node.value)
        if isinstance(node, yaml.SequenceNode):
            return YamlNode(
                line,
                [self.convert(item, item.start_mark.line + 1, depth + 1) for item in node.value],
            )
        return YamlNode(line, self._mapping(node, depth + 1))

    def _mapping(self, node: yaml.Node, depth: int) -> dict[str, YamlNode]:
        merged: dict[str, YamlNode] = {}
        own: dict[str, YamlNode] = {}
        disputed: dict[str, int] = {}  # keys that two << give differently, and the second's line
        for key, value in node.value:
            converted = self.convert(value, key.start_mark.line + 1, depth)
            if not isinstance(key, yaml.ScalarNode):
                raise LineError("a key must be plain text", "Quote it.", converted.line)
            if key.tag == _MERGE:
                for name, item in _merged(converted).items():
                    if merged.setdefault(name, item) != item:
                        disputed[name] = converted.line
            elif own.setdefault(key.value, converted) is not converted:
                message = f"duplicate key '{key.value}'; the first is on line {own[key.value].line}"
                raise LineError(message, "Keep one, or give a list.", converted.line)
        for name, line in disputed.items():
            if name not in own:
                # YAML's readers disagree on which of the two wins.
                raise LineError(
                    f"'{name}' comes from this << and from an earlier one",
                    "Write <<: [*one, *other], where the first wins.",
                    line,
                )
        return merged | own


def _merged(node: YamlNode) -> dict[str, YamlNode]:
    merged: dict[str, YamlNode] = {}
    for part in node.value if isinstance(node.value, list) else [node]:
        if not isinstance(part.value, dict):
            raise LineError("only a mapping can be merged with <<", "Point it at one.", node.line)
        merged = part.value | merged
    return merged


def _too_much(line: int | None) -> LineError:
    return LineError(
        f"with its aliases expanded it is past the limit of {MAX_VALUES:,} values or "
        f"{MAX_DEPTH} levels",
        "Split the file.",
        line,
    )
