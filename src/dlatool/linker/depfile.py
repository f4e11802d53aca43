"""Dependency files that make and ninja both read."""

import os
import re
from collections.abc import Sequence

from dlatool.errors import FileError


def depfile(target: str, dependencies: Sequence[str]) -> bytes:
    names = [escaped(path) for path in dependencies]
    rule = " \\\n  ".join([f"{target}:", *names])
    # An empty rule for each keeps make going when one is deleted. With "%" it would be a pattern.
    empty_rules = "".join(f"{name}:\n" for name in names if "%" not in name)
    return os.fsencode(f"{rule}\n{empty_rules}")


def escaped(path: str) -> str:
    if unwritable := re.search(r"[\n\r\t;=|\\]", path):
        raise FileError(
            f"a depfile cannot name {path}: make has no way to write {unwritable[0]!r} in a path",
            "Rename that path, or leave out --depfile.",
        )
    return re.sub(r"([ #:])", r"\\\1", path).replace("$", "$$")
