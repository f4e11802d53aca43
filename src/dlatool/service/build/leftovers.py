"""Where a failed build leaves its log and its loadable, apart from the folder's own files."""

import itertools
import os
import shlex
from collections.abc import Callable

from dlatool import messages
from dlatool.errors import DlatoolError
from dlatool.files.reading import read_bytes
from dlatool.files.writing import make_folder, write_bytes
from dlatool.service.folder.hashes import is_log_of_a_build


def log_beside(folder: str) -> str:
    """A name for a failure's log that no file has, unless that is an earlier failure's."""
    return _free_path(folder, "log", is_log_of_a_build)


def keep_loadable(data: bytes, folder: str, error: DlatoolError) -> None:
    """Save what trtexec wrote, which may be good all the same, and say so in the error's hint."""

    def is_the_same(path: str) -> bool:
        has_its_size = os.path.isfile(path) and os.path.getsize(path) == len(data)
        return has_its_size and read_bytes(path, len(data)) == data

    try:
        make_folder(folder)
        path = _free_path(folder, "loadable", is_the_same)
        write_bytes(path, data)
    except DlatoolError as failure:
        messages.warn(f"the file that trtexec wrote could not be kept: {failure.message}")
        return
    kept = f"What trtexec wrote is kept. To see it, run: dlatool inspect-module {shlex.quote(path)}"
    error.hint = "\n".join(filter(None, [error.hint, kept]))


def _free_path(folder: str, extension: str, can_replace: Callable[[str], bool]) -> str:
    place = os.path.normpath(folder)
    has_name = os.path.basename(place) not in ("", ".", "..")
    is_writable = has_name and os.access(os.path.dirname(place) or ".", os.W_OK)
    stem = f"{place}.failed" if is_writable else os.path.join(folder, "failed")
    numbered = (f"{stem}-{number}.{extension}" for number in itertools.count(2))
    paths = itertools.chain([f"{stem}.{extension}"], numbered)
    return next(path for path in paths if not os.path.lexists(path) or can_replace(path))
