"""Patterns of paths, in which a part that exists just as it is written means itself."""

import glob
import os
import shlex


def is_pattern(path: str) -> bool:
    return glob.has_magic(path) and not os.path.lexists(path)


def root_of(pattern: str) -> str:
    """The folder before its first wildcard."""
    root = os.path.dirname(pattern)
    while is_pattern(root):
        root = os.path.dirname(root)
    return root


def expand(pattern: str) -> list[str]:
    """The paths that it matches, in name order."""
    root = root_of(pattern)
    *folders, name = pattern.removeprefix(root).lstrip("/").split("/")
    paths = [root]
    for part in (*(f"{folder}/" for folder in folders if folder), name):
        paths = [match for path in paths for match in _matches_in(path, part)]
    return sorted({path.rstrip("/") for path in paths if path}, key=lambda path: path.split("/"))


def for_shell(folder: str, pattern: str) -> str:
    """A pattern for a hint, ready to be pasted."""
    return shlex.quote(os.path.join(folder, pattern))


def _matches_in(folder: str, part: str) -> list[str]:
    literal = os.path.join(folder, part)
    if os.path.lexists(literal):
        return [literal]
    matches = glob.glob(os.path.join(glob.escape(folder), part), recursive=True)
    # ** also stands for no folder at all, which glob leaves out for the working folder.
    return ["", *matches] if literal == "**/" else matches
