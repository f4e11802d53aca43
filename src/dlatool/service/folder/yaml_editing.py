"""Changing one entry of a YAML file, and leaving the rest of its text as its user wrote it."""

import re
from collections.abc import Sequence
from typing import Any

import yaml

_LINE_WIDTH = 100


def dump(document: dict[str, Any], is_flow: bool = False) -> str:
    text: str = yaml.safe_dump(
        document, sort_keys=False, allow_unicode=True, width=_LINE_WIDTH, default_flow_style=is_flow
    )
    return text


def comments_in(text: str, start: int = 0, stop: int | None = None) -> list[str]:
    """Those that begin in that part of the text."""
    masked = list(text)
    for token in yaml.scan(_legible(text), yaml.SafeLoader):
        if isinstance(token, yaml.ScalarToken):
            first, last = token.start_mark.index, token.end_mark.index
            masked[first:last] = " " * (last - first)
    places = range(start, len(text) if stop is None else stop)
    return [found[0] for found in re.finditer("#.*", "".join(masked)) if found.start() in places]


def with_entry(text: str, route: Sequence[str | int], key: str, value: Any) -> str:
    """Set a key of the mapping at the end of `route`. None removes it.

    Comments inside the old value move to the lines above it.
    """
    mapping: Any = yaml.compose(_legible(text), yaml.SafeLoader)
    for step in route:
        mapping = mapping.value[step] if isinstance(step, int) else _entry(mapping, step)[1]
    keys = [key_node.value for key_node, _ in mapping.value]
    indent = " " * mapping.value[0][0].start_mark.column
    entry = "" if value is None else _written(key, value, indent, mapping.flow_style)
    if key not in keys:
        at = _end_of(mapping.value[-1][1])
        if not mapping.flow_style:
            at += len(text[at:].partition("\n")[0])
        separator = ", " if mapping.flow_style else f"\n{indent}"
        return text[:at] + separator + entry + text[at:] if entry else text
    key_node, old_value = _entry(mapping, key)
    start, stop = key_node.start_mark.index, _end_of(old_value)
    comments = "".join(f"{indent}{comment}\n" for comment in comments_in(text, start, stop))
    line_start = start - key_node.start_mark.column
    lead, rest = text[line_start:start], text[stop:]
    if not entry and mapping.flow_style:
        rest = re.sub(r"^\s*,", "", rest)
    elif not entry and not lead.strip() and rest.startswith("\n"):
        lead, rest = "", rest[1:]
    return text[:line_start] + comments + lead + entry + rest


def _legible(text: str) -> str:
    """A comment may hold a byte that is not UTF-8, which is kept, and which YAML would refuse."""
    return re.sub("[\udc80-\udcff]", "?", text)


def _entry(mapping: yaml.Node, key: str) -> tuple[yaml.Node, yaml.Node]:
    entries: dict[str, tuple[yaml.Node, yaml.Node]] = {
        pair[0].value: pair for pair in mapping.value
    }
    return entries[key]


def _written(key: str, value: Any, indent: str, is_flow: bool) -> str:
    text = dump({key: value}, is_flow).rstrip("\n")
    return (text[1:-1] if is_flow else text).replace("\n", f"\n{indent}")


def _end_of(node: yaml.Node) -> int:
    """A block's own mark lies past the comments that follow it."""
    while isinstance(node, yaml.CollectionNode) and not node.flow_style:
        node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
    return int(node.end_mark.index)
