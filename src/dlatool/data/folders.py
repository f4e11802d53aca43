"""The files of a data set: those in a folder, in its subfolders, or that a pattern matches."""

import glob
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from dlatool import messages
from dlatool.errors import FileError, reporting
from dlatool.formats import detect

_HEAD_BYTES = 4096
_ARRAYS = (detect.NPY, detect.TENSOR_PROTO)


class Listing(NamedTuple):
    root: str  # the folder, or the part of a pattern before its first wildcard
    kind: str  # "images" or "arrays"
    paths: list[str]

    def stems(self) -> list[str]:
        return list(map(self.stem_of, self.paths))

    def stem_of(self, path: str) -> str:
        """With its subfolders."""
        return os.path.splitext(path.removeprefix(os.path.join(self.root, "")))[0]


def pair_by_name(listing: Listing, lead: Listing) -> None:
    """With other extensions or folders, files that are named after `lead`'s can sort otherwise."""
    whole = [listing.stems(), lead.stems()]
    bare = [list(map(os.path.basename, stems)) for stems in whole]
    for ours, theirs in (whole, bare):
        if len(set(ours)) == len(ours) and sorted(ours) == sorted(theirs):
            by_stem = dict(zip(ours, listing.paths, strict=True))
            listing.paths[:] = [by_stem[stem] for stem in theirs]
            return
    ours, theirs = bare
    shared = set(ours) & set(theirs)
    for at, pair in enumerate(zip(ours, theirs, strict=False)):
        if pair[0] != pair[1] and shared.intersection(pair):
            messages.warn(
                f"files are paired in order, and so {lead.paths[at]} with {listing.paths[at]}; "
                "check that none is missing"
            )
            return


def is_pattern(path: str) -> bool:
    return glob.has_magic(path) and not os.path.lexists(path)


def list_samples(label: str, order: str | None = None, takes_raw: bool = False) -> Listing:
    """Images if there are any, or else arrays. Subfolders count if the folder has neither."""
    root, kind, kinds = _survey(label, takes_raw)
    paths = [path for path in kinds if kinds[path] == kind]
    if not paths:
        raise _nothing_to_read(label, list(kinds))
    _check_subfolders(label, Listing(root, kind, paths))
    if skipped := [
        path.removeprefix(os.path.join(root, "")) for path in kinds if kinds[path] != kind
    ]:
        what = "an image" if kind == "images" else "an array"
        messages.note(f"{label}: skipping what is not {what}: {messages.quoted(skipped, 5)}")
    natural = sorted(paths, key=_by_number)
    if order is None and paths != natural:
        messages.warn(
            f"{label} is read in name order, where 10 comes before 2; --order natural changes that"
        )
    return Listing(root, kind, natural if order == "natural" else paths)


def _check_subfolders(label: str, listing: Listing) -> None:
    """They can hold masks or references too, which must not be run unnoticed."""
    if {"input_0.pb", "output_0.pb"} <= set(map(os.path.basename, listing.paths)):
        below = os.path.join(listing.root, "**")
        raise FileError(
            f"{label} holds both inputs and outputs of ONNX's test data",
            f"Write -i '{below}/input_0.pb' --expect '{below}/output_0.pb'.",
        )
    stems = listing.stems()
    folders = list(dict.fromkeys(stem.partition("/")[0] for stem in stems if "/" in stem))
    if folders and not is_pattern(label):
        messages.note(f"{label}: reading the subfolders {messages.quoted(folders, 3)}")


def has_images(label: str) -> bool:
    return _survey(label, takes_raw=False)[1] == "images"


def subfolders_of(folder: str) -> list[str]:
    return [os.path.basename(path) for path in _entries(folder or ".") if os.path.isdir(path)]


def _survey(label: str, takes_raw: bool) -> tuple[str, str, dict[str, str | None]]:
    """The listing's root and kind, and the kind of each file."""
    if is_pattern(label):
        root = os.path.dirname(re.split(r"[*?\[]", label)[0])
        entries = sorted(glob.glob(label, recursive=True), key=lambda path: path.split("/"))
        if not entries:
            raise FileError(f"{label} matches no file", "Check the path and the pattern.")
    else:
        root, entries = label, _entries(label)
    kinds = {path: kind_of_sample(path, takes_raw) for path in entries}
    own = list(filter(None, kinds.values()))
    # A lone array beside folders of images is their labels, or their outputs.
    if is_pattern(label) or own in ([], ["arrays"]):
        files = dict.fromkeys(each for path in entries for each in _files_under(path, ()))
        deep = {
            path: kinds[path] if path in kinds else kind_of_sample(path, takes_raw)
            for path in files
        }
        if is_pattern(label) or not own or "images" in deep.values():
            kinds = deep
    return root, "images" if "images" in kinds.values() else "arrays", kinds


def _entries(folder: str) -> list[str]:
    with reporting("read", folder):
        names = sorted(os.listdir(folder))
    return [os.path.join(folder, name) for name in names if not name.startswith((".", "__MACOSX"))]


def _files_under(path: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
    # A link can lead back up.
    elif (place := os.path.realpath(path)) not in ancestors:
        inside = (*ancestors, place, os.path.realpath(os.path.dirname(path)))
        for entry in _entries(path):
            yield from _files_under(entry, inside)


def kind_of_sample(path: str, takes_raw: bool = False) -> str | None:
    """As a listing's `kind`, or None for any other file."""
    if os.path.exists(path) and not os.path.isfile(path):
        return None
    kind = _identify(path)
    if kind in _ARRAYS or path.endswith(".npy"):
        return "arrays"
    if kind in (detect.PNG, detect.JPEG) and not takes_raw:
        return "images"
    from dlatool.data import images  # Pillow is slow to import

    if images.is_image(path, kind):
        return "images"
    return (
        "arrays" if takes_raw and (kind != detect.TEXT or path.endswith((".bin", ".raw"))) else None
    )


def _identify(path: str) -> detect.Kind:
    with reporting("read", path), open(path, "rb") as file:
        return detect.identify(file.read(_HEAD_BYTES))


def _nothing_to_read(label: str, others: list[str]) -> FileError:
    for path in filter(os.path.isfile, others):
        if _identify(path) == detect.VIDEO:
            return detect.wrong_kind(path, detect.VIDEO, "an image")
    return FileError(
        f"{label} holds no image and no array",
        "Check the path. For files of bare numbers, give their type with --raw.",
    )


def _by_number(path: str) -> list[list[str]]:
    return [
        [piece.zfill(32) if piece.isdigit() else piece for piece in re.split(r"(\d+)", part)]
        for part in path.split("/")
    ]
