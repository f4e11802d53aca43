"""Writing a build into a folder, without losing anything that is its user's."""

import os
import shlex
from collections.abc import Collection

from dlatool.errors import DlatoolError, FileError, UsageError
from dlatool.files.io_paths import IoPaths
from dlatool.files.reading import read_bytes
from dlatool.files.writing import make_folder
from dlatool.formats.onnx_limits import MAX_FILE_BYTES
from dlatool.service.folder.folder import BuildFolder
from dlatool.service.folder.hashes import changed_files
from dlatool.service.folder.reading import read_as_it_is
from dlatool.service.folder.record import CACHE, DLA, FILES, LOADABLE, PIPELINE, TAIL
from dlatool.service.folder.replacing import locked, replace_files

_ELSEWHERE = "Choose another folder with -o"


def io_paths_of(place: str) -> IoPaths:
    return IoPaths(writes=[os.path.join(place, name) for name in FILES], folders=[place])


def earlier_build(place: str, names: Collection[str] = ()) -> BuildFolder | None:
    """The build that is there. Anything in the way of a new one with those files is refused."""
    if not os.path.isdir(place):
        return None
    with locked(place, exclusive=False):
        return _earlier_build(place, names)


def write_folder(place: str, folder: BuildFolder, is_in_place: bool) -> list[str]:
    """Replace any earlier build whole, and give the paths of the new one's files.

    `is_in_place` is for a folder that was read from there.
    """
    make_folder(place)
    with locked(place, exclusive=True):
        earlier = _earlier_build(place, folder.files)
        if is_in_place and (not earlier or _prepared_hashes(earlier) != _prepared_hashes(folder)):
            raise FileError(
                f"{place} was built again while it was being compiled, and keeps that newer build",
                f"To compile that, run: dlatool build {shlex.quote(place)}",
            )
        present = earlier.files if earlier else {}
        if LOADABLE in present and LOADABLE not in folder.files:
            raise would_lose_loadable(place)
        if earlier:
            folder = with_users_edits(place, folder, earlier, is_in_place)
        files = {name: data for name, data in folder.files.items() if present.get(name) != data}
        stale = present.keys() - folder.files.keys()
        replace_files(place, files | {PIPELINE: folder.pipeline_bytes}, stale)
    return [os.path.join(place, name) for name in FILES if name in (*folder.files, PIPELINE)]


def with_users_edits(
    place: str, folder: BuildFolder, earlier: BuildFolder, is_in_place: bool
) -> BuildFolder:
    """The new build, with the stages and comments that a user has added to the earlier one."""
    if not earlier.is_edited:
        return folder
    if earlier.interface_hash == folder.interface_hash and earlier.dla_stages:
        merged = folder.with_text_of(earlier)
        # A folder that comes from elsewhere may have edits too, and only one set can stay.
        if is_in_place or not folder.is_edited or merged.text == folder.text:
            return merged
    raise UsageError(
        f"{os.path.join(place, PIPELINE)} has your own stages or comments, and they cannot be "
        "kept: the new build has other inputs, outputs or stages",
        f"{_ELSEWHERE}, and copy your edits over.",
    )


def would_lose_loadable(place: str) -> UsageError:
    loadable = os.path.join(place, LOADABLE)
    return UsageError(
        f"{place} is compiled, and a build that is not would discard its loadable",
        f"{_ELSEWHERE}. Or discard it yourself first: rm {shlex.quote(loadable)}",
    )


def _prepared_hashes(folder: BuildFolder) -> tuple[object, ...]:
    record = folder.record
    return (record.preprocessing, record.pinned, *map(record.files.get, (DLA, TAIL, CACHE)))


def _earlier_build(place: str, names: Collection[str]) -> BuildFolder | None:
    path, earlier = os.path.join(place, PIPELINE), None
    if os.path.isfile(path):
        data = read_bytes(path, MAX_FILE_BYTES)
        try:
            earlier = read_as_it_is(path, data)
        except DlatoolError as error:
            raise UsageError(
                f"{place} has a {PIPELINE} that would be overwritten, and is not as `dlatool "
                f"build` writes it: {error.message}",
                f"{_ELSEWHERE}, or correct that file.",
            ) from error
    own = {PIPELINE, *earlier.files} if earlier else set()
    for name in (PIPELINE, DLA, LOADABLE, *names):
        if name not in own and os.path.lexists(os.path.join(place, name)):
            raise UsageError(
                f"{place} has a {name} that `dlatool build` did not write",
                f"{_ELSEWHERE}, or move that file away.",
            )
    if earlier and (changed := changed_files(earlier.record, earlier.files)):
        raise UsageError(
            f"{' or '.join(changed)} in {place} has changed since `dlatool build` wrote it, and "
            "would be lost",
            f"{_ELSEWHERE}, or move that file away.",
        )
    return earlier
