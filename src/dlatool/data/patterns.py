"""Expands wildcards in paths. A part that exists just as it is written means itself."""

import glob
import os
import shlex


def is_pattern(path: str) -> bool:
    """Tell whether a path has wildcards, and is not the name of an existing file."""
    return glob.has_magic(path) and not os.path.lexists(path)


def root_of(pattern: str) -> str:
    """Return the folder before a pattern's first wildcard."""
    root = os.path.dirname(pattern)
    while is_pattern(root):
        root = os.path.dirname(root)
    return root


def expand(pattern: str) -> list[str]:
    """Return the paths that a pattern matches, in name order."""
    root = root_of(pattern)
    *folders, name = pattern.removeprefix(root).lstrip("/").split("/")
    parts = [f"{folder}/" for folder in folders if folder]
    paths = [root]
    for part in [*parts, name]:
        matches = []
        for path in paths:
            matches += _matches_in(path, part)
        paths = matches
    distinct = {path.rstrip("/") for path in paths if path}
    return sorted(distinct, key=lambda path: path.split("/"))


def for_shell(folder: str, pattern: str) -> str:
    """Quote a pattern in `folder`, so that it can be pasted from a hint."""
    return shlex.quote(os.path.join(folder, pattern))


def _matches_in(folder: str, part: str) -> list[str]:
    literal = os.path.join(folder, part)
    if os.path.lexists(literal):
        return [literal]
    matches = glob.glob(os.path.join(glob.escape(folder), part), recursive=True)
    # ** also stands for no folder at all, which glob leaves out for the working folder.
    return ["", *matches] if literal == "**/" else matches
