"""Refusing a folder in which samples lie among strays, masks or another split of the data."""

import os
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence

from dlatool.data.listing import Listing
from dlatool.data.name_parts import distinctive_parts, words_in
from dlatool.data.patterns import for_shell
from dlatool.errors import UsageError
from dlatool.messages import counted, quoted

# These match a folder's whole name, since "train", "ski mask" and "Ford GT" can be classes.
_SPLIT = r"(?P<split>train|val|test|eval|dev|holdout|calib)(ing|id|idation|uation|ration)?"
_SPLIT_FOLDER = rf"(\w+ )?{_SPLIT} ?(set|data|images|\d+)?"
_INPUT_FOLDER = r"(jpeg|png|left|rgb)? ?(image|img|input)s?( dir| 8 bit)?"
_TRUTH_FOLDER = (
    rf"({_SPLIT} )?(masks|labels|annotations?|gt(s|fine|coarse)?|ground ?truths?|trimaps"
    r"|segmentation\w*|targets|outputs?|references?|expected)"
)
_INPUT_WORDS = frozenset(("image", "img", "input"))
_TRUTH_WORDS = frozenset(("mask", "label", "gt", "seg", "segmentation", "trimap", "annotation"))
# More folders side by side than this are classes or scenes, and their images are not looked at.
MAX_ROLE_FOLDERS = 16
_IMAGES_LOOKED_AT = 3
_MIN_MASK_SHARE = 0.25

_Subfolders = Mapping[str, Sequence[str]]  # the samples under each, by its name


def check_only_samples(listing: Listing) -> None:
    """For a folder. A pattern says which files are meant, and so is the way out."""
    own, below = _tree(listing)
    for folder, subfolders in below.items():
        if folder in own:
            raise _strays(folder, own[folder], subfolders)
    if listing.kind == "images":
        for folder, paths in own.items():
            _check_masks_among(folder, paths)


def check_no_truths(listing: Listing, classes: Container[str] = ()) -> None:
    """Refuse a subfolder of masks or references. Those named as `classes` are samples."""
    if listing.is_pattern:
        return
    looked_at = set()
    for folder, subfolders in _tree(listing)[1].items():
        if len(subfolders) > 1 and (names := tuple(subfolders)) not in looked_at:
            looked_at.add(names)
            if not all(name in classes for name in names):
                _check_roles(folder, subfolders, listing.kind)


def check_one_split(listing: Listing) -> None:
    """An accuracy over train/ and val/ together is that of neither."""
    if listing.is_pattern:
        return
    for folder, subfolders in _tree(listing)[1].items():
        splits = {split: name for name in subfolders if (split := split_of(name))}
        if len(splits) > 1:
            scored = splits.get("val") or splits.get("test") or max(splits.values())
            raise UsageError(
                f"{folder} holds several splits of a data set: {quoted(splits.values())}",
                f"Give --input one of them, such as {for_shell(folder, scored)}, "
                f"or {for_shell(folder, '*')} to score them together.",
            )


def split_of(folder: str) -> str | None:
    """Such as "val" for validation_set. None for a folder that is not named as a split."""
    match = re.fullmatch(_SPLIT_FOLDER, _plain(folder))
    return match["split"] if match else None


def is_named_as_truth(folder: str) -> bool:
    """As a folder of masks, labels or references is."""
    return re.fullmatch(_TRUTH_FOLDER, _plain(folder)) is not None


def two_kinds(listing: Listing, others: Sequence[str]) -> UsageError:
    """The error for a folder whose samples could be `others` too."""
    patterns = (
        for_shell(listing.root, f"**/{_pattern_for(paths)}") for paths in (listing.paths, others)
    )
    return UsageError(
        f"the samples in {listing.root or '.'} could be {_described(listing.paths)}, "
        f"or {_described(others)}",
        f"Give a pattern for one kind: {' or '.join(patterns)}.",
    )


def _tree(listing: Listing) -> tuple[dict[str, list[str]], dict[str, dict[str, list[str]]]]:
    """By folder: its own samples, and those under each of its subfolders."""
    own: dict[str, list[str]] = defaultdict(list)
    for path in listing.paths:
        own[listing.relative(path).rpartition("/")[0]].append(path)
    below: dict[str, dict[str, list[str]]] = defaultdict(dict)
    by_folder = {}
    for place, paths in own.items():
        folder = listing.root
        for name in filter(None, place.split("/")):
            below[folder].setdefault(name, []).extend(paths)
            folder = os.path.join(folder, name)
        by_folder[folder] = paths
    return by_folder, below


def _strays(folder: str, own: Sequence[str], subfolders: _Subfolders) -> UsageError:
    deeper = [path for paths in subfolders.values() for path in paths]
    return UsageError(
        f"the samples in {folder} could be its own {_described(own)}, "
        f"or its subfolders' {_described(deeper)}",
        f"Give {for_shell(folder, _pattern_for(own))} for its own, "
        f"{for_shell(folder, '*/')} for the subfolders', or {for_shell(folder, '*')} for both.",
    )


def _check_roles(folder: str, subfolders: _Subfolders, kind: str) -> None:
    others = _not_inputs_by_name(list(subfolders))
    if not others and kind == "images" and len(subfolders) <= MAX_ROLE_FOLDERS:
        others = _masks_by_content(subfolders)
    inputs = [name for name in subfolders if name not in others]
    if others and inputs:
        raise UsageError(
            f"{folder} holds {quoted(inputs, 3)} and also {quoted(others, 3)}, "
            "which may be masks or references and not samples",
            f"Give one folder, such as {shlex.quote(os.path.join(folder, inputs[0]))}, "
            f"or {for_shell(folder, '*')} if all are samples.",
        )


def _not_inputs_by_name(names: Sequence[str]) -> list[str]:
    truths = list(filter(is_named_as_truth, names))
    if truths or not any(re.fullmatch(_INPUT_FOLDER, _plain(name)) for name in names):
        return truths
    return [name for name in names if not re.search("image|img|input", name.lower())]


def _masks_by_content(subfolders: _Subfolders) -> list[str]:
    """Those with flat images that are named after the photos in another."""
    from dlatool.data.images import looks_like_a_mask  # Pillow is slow to import

    names = {
        subfolder: set(distinctive_parts(list(map(_bare_stem, paths))))
        for subfolder, paths in subfolders.items()
    }
    times = Counter(name for group in names.values() for name in group)
    twins = [subfolder for subfolder in names if any(times[name] > 1 for name in names[subfolder])]
    looks = {
        subfolder: set(map(looks_like_a_mask, subfolders[subfolder][:_IMAGES_LOOKED_AT])) - {None}
        for subfolder in twins
    }
    if {False} not in looks.values():
        return []
    return [subfolder for subfolder in twins if looks[subfolder] == {True}]


def _check_masks_among(folder: str, paths: Sequence[str]) -> None:
    """As 1_mask.png or 1.png beside 1.jpg."""
    from dlatool.data.images import looks_like_a_mask

    namesakes = defaultdict(list)
    named_masks = set()
    for path in paths:
        words = words_in(_bare_stem(path))
        rest = (word for word in words if word not in _TRUTH_WORDS and word not in _INPUT_WORDS)
        namesakes[" ".join(rest)].append(path)
        if not _TRUTH_WORDS.isdisjoint(words):
            named_masks.add(path)
    # Among many photos, ski_mask.jpg beside ski.jpg is just another.
    if len(named_masks) < _MIN_MASK_SHARE * len(paths):
        named_masks.clear()
    groups = [group for group in namesakes.values() if len(group) > 1]
    for number, group in enumerate(groups):
        masks = named_masks.intersection(group)
        if not masks and number < _IMAGES_LOOKED_AT:
            masks = set(filter(looks_like_a_mask, group))
        if masks and (photos := set(group) - masks):
            raise UsageError(
                f"{min(masks)} seems to be the mask of {min(photos)}, and not a sample",
                "Move the masks to a folder of their own, or give a pattern that matches the "
                f"samples alone. {for_shell(folder, '*')} takes every image.",
            )


def _plain(name: str) -> str:
    return " ".join(words_in(name))


def _bare_stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def _described(paths: Sequence[str]) -> str:
    return f"{counted(len(paths), 'file')} ({paths[0]}{', ...' * (len(paths) > 1)})"


def _pattern_for(paths: Sequence[str]) -> str:
    extensions = {os.path.splitext(path)[1] for path in paths}
    return f"*{extensions.pop()}" if len(extensions) == 1 else "*.*"
