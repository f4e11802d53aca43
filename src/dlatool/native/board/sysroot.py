"""Reading a board's files, which may be missing, unreadable or mounted somewhere else."""

import fnmatch
import os

from dlatool.errors import FileError

_MAX_LINKS = 40
_MAX_BYTES = 64 << 20


class Sysroot:
    """Reads a board's files, under / or under the folder where the host's / is mounted."""

    def __init__(self, folder: str | None = None) -> None:
        if folder is not None and not os.path.isdir(folder):
            raise FileError(
                f"--sysroot {folder} is not a folder",
                "Name the folder where the host's / is mounted.",
            )
        self.folder = os.path.abspath(folder).rstrip("/") if folder else ""

    def locate(self, path: str) -> str:
        """Resolve a path. An absolute link, such as /proc/device-tree, stays under the root."""
        resolved = "/"
        waiting = path.split("/")
        links = 0
        while waiting:
            candidate = os.path.normpath(os.path.join(resolved, waiting.pop(0)))
            if os.path.islink(self.folder + candidate) and links < _MAX_LINKS:
                target = os.readlink(self.folder + candidate)
                if target.startswith("/"):
                    resolved = "/"
                waiting[:0] = target.split("/")
                links += 1
            else:
                resolved = candidate
        return self.folder + resolved

    def exists(self, path: str) -> bool:
        return os.path.exists(self.locate(path))

    def is_link(self, path: str) -> bool:
        folder, name = os.path.split(path)
        return os.path.islink(os.path.join(self.locate(folder), name))

    def text(self, path: str) -> str:
        """Read a file. Empty if it cannot be read, as when its sensor is powered off."""
        located = self.locate(path)
        if not os.path.isfile(located):
            return ""
        try:
            with open(located, "rb") as file:
                return (file.read(_MAX_BYTES) or b"").decode(errors="replace").strip("\0 \n")
        except OSError:
            return ""

    def is_forbidden(self, path: str) -> bool:
        try:
            open(self.locate(path), "rb").close()
        except OSError as error:
            return isinstance(error, PermissionError)
        return False

    def number(self, *paths: str) -> int | None:
        """Read an integer from the first of the files that holds one."""
        for path in paths:
            text = self.text(path)
            if len(text) < 20 and text.removeprefix("-").isdecimal():
                return int(text)
        return None

    def matching(self, folder: str, pattern: str) -> list[str]:
        try:
            names = os.listdir(self.locate(folder))
        except OSError:
            return []
        return [f"{folder}/{name}" for name in sorted(fnmatch.filter(names, pattern))]
