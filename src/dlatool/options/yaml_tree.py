"""YAML as a tree that remembers its lines, and in which every scalar is still text.

Left to itself, YAML reads `12.10` as 12.1, `1e-3` as a word and `no` as false. Here the flag that
takes a value decides what it means.
"""

from dataclasses import dataclass

import yaml

from dlatool.errors import UsageError
from dlatool.options.values import SWITCHES

# These count with aliases expanded, since a few lines of them can stand for billions of values.
MAX_VALUES = 200_000
MAX_DEPTH = 20

_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"
_CHARACTERS_PER_VALUE = 64  # so that long texts count towards the limit


@dataclass(frozen=True, slots=True)
class YamlNode:
    """A text, a list, a mapping or an empty value, and where it is in the file."""

    line: int  # of its key, if it has one
    value: "str | list[YamlNode] | dict[str, YamlNode] | None"


Keys = dict[str, YamlNode]


class LineError(UsageError):
    """An error at a line of a YAML file. `lines_of` adds the file's path."""

    def __init__(self, message: str, hint: str | None = None, line: int | None = None) -> None:
        super().__init__(message, hint)
        self.line = line


def parse_yaml(text: str) -> YamlNode:
    """Parse a document. An empty one gives a node with no value."""
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error) from error
    except (yaml.YAMLError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise LineError(f"the file is not YAML text: {reason}", "Check the path.") from error
    except RecursionError as error:
        raise _too_large(None) from error
    if root is None:
        return YamlNode(1, None)
    return _Converter().convert(root, _line_of(root), 0)


def mapping_of(node: YamlNode | None, what: str) -> Keys:
    """The keys of a node that must be a mapping. A missing or empty node has none."""
    if node is None or node.value is None:
        return {}
    if not isinstance(node.value, dict):
        raise LineError(f"{what} must be a mapping", "Write it as `key: value` lines.", node.line)
    return node.value


def text_of(node: YamlNode) -> str:
    """The text of a node that must be a single value."""
    if not isinstance(node.value, str):
        raise LineError(
            "a single value is needed here",
            "Give one value, in quotes if it has [ or {.",
            node.line,
        )
    return node.value


def switch_of(node: YamlNode) -> bool:
    """The value of a node that must be true or false."""
    if text_of(node).lower() not in SWITCHES:
        raise LineError(
            f"'{node.value}' is neither true nor false", "Write true or false.", node.line
        )
    return SWITCHES[text_of(node).lower()]


class _Converter:
    """Turns PyYAML's nodes into ours, within the limits."""

    def __init__(self) -> None:
        self._values_left = MAX_VALUES

    def convert(self, node: yaml.Node, line: int, depth: int) -> YamlNode:
        self._values_left -= 1
        if isinstance(node, yaml.ScalarNode):
            self._values_left -= len(node.value) // _CHARACTERS_PER_VALUE
        if self._values_left < 0 or depth > MAX_DEPTH:
            raise _too_large(line)
        if isinstance(node, yaml.ScalarNode):
            if "\0" in node.value:
                raise LineError("a value holds a NUL character", "Remove the character.", line)
            return YamlNode(line, None if node.tag == _NULL else node.value)
        if isinstance(node, yaml.SequenceNode):
            items = [self.convert(item, _line_of(item), depth + 1) for item in node.value]
            return YamlNode(line, items)
        return YamlNode(line, self._convert_mapping(node, depth + 1))

    def _convert_mapping(self, node: yaml.Node, depth: int) -> Keys:
        merged: Keys = {}
        written: Keys = {}
        disputed: dict[str, int] = {}  # keys that two << give differently, and the second's line
        for key, value in node.value:
            item = self.convert(value, _line_of(key), depth)
            if not isinstance(key, yaml.ScalarNode):
                raise LineError("a key must be plain text", "Put the key in quotes.", item.line)
            if key.tag == _MERGE:
                for name, merged_item in _keys_to_merge(item).items():
                    if merged.setdefault(name, merged_item) != merged_item:
                        disputed[name] = item.line
            elif key.value in written:
                raise LineError(
                    f"duplicate key '{key.value}'; the first is on line {written[key.value].line}",
                    "Keep one of them, or give a list.",
                    item.line,
                )
            else:
                written[key.value] = item
        for name, line in disputed.items():
            if name not in written:
                # YAML's readers disagree on which of the two wins.
                raise LineError(
                    f"'{name}' comes from this << and from an earlier one",
                    "Write <<: [*one, *other], where the first wins.",
                    line,
                )
        return merged | written


def _keys_to_merge(node: YamlNode) -> Keys:
    """The keys of the mapping after <<, or of the list of mappings, in which the first wins."""
    parts = node.value if isinstance(node.value, list) else [node]
    merged: Keys = {}
    for part in parts:
        if not isinstance(part.value, dict):
            raise LineError(
                "only a mapping can be merged with <<", "Name a mapping after <<.", node.line
            )
        merged = part.value | merged
    return merged


def _line_of(node: yaml.Node) -> int:
    line: int = node.start_mark.line + 1
    return line


def _syntax_error(error: yaml.MarkedYAMLError) -> LineError:
    message = ", ".join(part for part in (error.context, error.problem) if part)
    if "\\t" in (error.problem or ""):
        hint = "Indent with spaces, not tabs."
    else:
        hint = "Correct the YAML; quote a value that has : or #."
    mark = error.problem_mark or error.context_mark
    return LineError(message, hint, mark.line + 1 if mark else None)


def _too_large(line: int | None) -> LineError:
    return LineError(
        f"with its aliases expanded, the file is past the limit of {MAX_VALUES:,} values or "
        f"{MAX_DEPTH} levels",
        "Split the file.",
        line,
    )
