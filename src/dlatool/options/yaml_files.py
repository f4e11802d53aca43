"""What suites and pipelines share: their limits, their version, and keys that are options."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterator
from typing import Any

from dlatool.errors import UsageError
from dlatool.files.text import SAVE_AS_UTF8, UNREADABLE, decode_text
from dlatool.options.option import Option, Written, closest
from dlatool.options.yaml_tree import (
    Keys,
    LineError,
    YamlNode,
    mapping_of,
    parse_yaml,
    switch_of,
    text_of,
)

VERSION = "1"
MAX_FILE_BYTES = 1 << 20


@contextlib.contextmanager
def lines_of(path: str) -> Iterator[None]:
    """Put the file's path and the line's number in front of any LineError from the block."""
    try:
        yield
    except LineError as error:
        place = f"{path}:{error.line}" if error.line else path
        raise UsageError(f"{place}: {error.message}", error.hint) from error


def check_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise LineError("the file is larger than the limit of 1 MiB", "Split the file.")


def parse_document(data: bytes) -> YamlNode:
    return parse_yaml(decode_text(data))


def top_level(document: YamlNode, noun: str, known: Collection[str], listing: str) -> Keys:
    """Read a file's top-level keys, and check its version. `listing` is the key of its work."""
    root = mapping_of(document, f"a {noun}")
    # Keys that start with x- are free, as a place for anchors.
    top = {key: node for key, node in root.items() if not key.startswith("x-")}
    # The version is checked first, since a later one may have keys that this one lacks.
    if "version" in top and top["version"].value not in (VERSION, f"{VERSION}.0"):
        raise LineError(
            f"this dlatool reads {noun}s of version {VERSION}",
            "Upgrade dlatool.",
            top["version"].line,
        )
    check_keys(top, known)
    if listing not in top or not top[listing].value:
        raise LineError(f"the {noun} has no {listing}", f"List them under `{listing}:`.")
    if "version" not in top:
        raise LineError(f"the {noun} has no version", f"Start the file with `version: {VERSION}`.")
    return top


def check_keys(keys: Keys, known: Collection[str], under_bench: Collection[str] = ()) -> None:
    """Refuse an unknown key. `under_bench` are the keys that are known, but in another place."""
    for key, node in keys.items():
        if key in known:
            continue
        if key in under_bench:
            hint = f"Move '{key}' under `bench:`."
        else:
            hint = closest(key, known, "keys")
        raise LineError(f"unknown key '{key}'", hint, node.line)


def parse_value(option: Option, node: YamlNode, to_path: Callable[[str], str] = str) -> Any:
    """Parse a key's value as its option does. `to_path` turns what is written into a path."""
    written = _written(option, node)
    if option.value is None:
        return switch_of(node)
    try:
        return option.parse(list(map(to_path, option.texts_of(written))))
    except UsageError as error:
        hint = error.hint or "`dlatool run --help` and `dlatool bench --help` show the values."
        raise LineError(error.message, hint, node.line) from error


def value_of(node: YamlNode) -> str:
    """The text of a single value, with ~/ expanded, since no shell is there to do that."""
    text = text_of(node)
    if UNREADABLE in text:
        raise LineError(f"'{text}' has a byte that is not UTF-8", SAVE_AS_UTF8, node.line)
    return os.path.expanduser(text) if text.startswith("~/") else text


def _written(option: Option, node: YamlNode) -> Written:
    if not node.value:
        # An empty value is more often forgotten than meant, and would turn a check off.
        raise LineError(
            f"'{option.key}' has no value", "Give the key a value, or remove the key.", node.line
        )
    if isinstance(node.value, dict):
        return {name: value_of(item) for name, item in node.value.items()}
    if isinstance(node.value, list):
        return [_written(option, item) for item in node.value]
    return value_of(node)
