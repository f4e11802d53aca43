"""Refuses a folder whose samples are mixed with other files, masks or another data split."""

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
_MASK_FOLDER = (
    rf"({_SPLIT} )?(masks|labels|annotations?|gt(s|fine|coarse)?|ground ?truths?|trimaps"
    r"|segmentation\w*|targets|outputs?|references?|expected)"
)
_INPUT_WORDS = frozenset(("image", "img", "input"))
_MASK_WORDS = frozenset(("mask", "label", "gt", "seg", "segmentation", "trimap", "annotation"))
# More folders side by side than this are classes or scenes, whose images are not inspected.
MAX_ROLE_FOLDERS = 16
_IMAGES_TO_INSPECT = 3
_MIN_MASK_SHARE = 0.25

_Subfolders = Mapping[str, Sequence[str]]  # the samples under each subfolder, by its name


def check_only_samples(listing: Listing) -> None:
    """Refuse a folder with samples at two levels, or with masks beside its images.

    This is not for a pattern, which is the user's way to say which files are meant.
    """
    files_in, subfolders_in = _group_by_folder(listing)
    for folder, subfolders in subfolders_in.items():
        if folder in files_in:
            raise _two_levels_error(folder, files_in[folder], subfolders)
    if listing.kind == "images":
        for folder, paths in files_in.items():
            _check_masks_among(folder, paths)


def check_no_mask_folders(listing: Listing, classes: Container[str] = ()) -> None:
    """Refuse a subfolder of masks or references, unless the subfolders are all `classes`."""
    if listing.is_pattern:
        return
    _, subfolders_in = _group_by_folder(listing)
    checked = set()
    for folder, subfolders in subfolders_in.items():
        names = tuple(subfolders)
        if len(names) < 2 or names in checked:
            continue
        checked.add(names)
        if not all(name in classes for name in names):
            _check_subfolders(folder, subfolders, listing.kind)


def check_one_split(listing: Listing) -> None:
    """Refuse train/ and val/ together, since an accuracy over both is that of neither."""
    if listing.is_pattern:
        return
    _, subfolders_in = _group_by_folder(listing)
    for folder, subfolders in subfolders_in.items():
        splits = {}
        for name in subfolders:
            split = split_of(name)
            if split:
                splits[split] = name
        if len(splits) > 1:
            example = splits.get("val") or splits.get("test") or max(splits.values())
            raise UsageError(
                f"{folder} holds several splits of a data set: {quoted(splits.values())}",
                f"Give --input one split, such as {for_shell(folder, example)}, "
                f"or {for_shell(folder, '*')} to score them together.",
            )


def split_of(folder: str) -> str | None:
    """Return the split that a folder is named for, such as "val" for validation_set, or None."""
    match = re.fullmatch(_SPLIT_FOLDER, _normalise(folder))
    return match["split"] if match else None


def is_mask_folder_name(folder: str) -> bool:
    """Tell whether a folder's name is a usual one for masks, labels or references."""
    return re.fullmatch(_MASK_FOLDER, _normalise(folder)) is not None


def two_kinds_error(listing: Listing, others: Sequence[str]) -> UsageError:
    """Make the error for a folder whose samples could just as well be the files `others`."""
    listed_pattern = for_shell(listing.root, f"**/{_pattern_for(listing.paths)}")
    other_pattern = for_shell(listing.root, f"**/{_pattern_for(others)}")
    return UsageError(
        f"the samples in {listing.folder} could be {_describe_files(listing.paths)}, "
        f"or {_describe_files(others)}",
        f"Give a pattern for one kind: {listed_pattern} or {other_pattern}.",
    )


def _group_by_folder(listing: Listing) -> tuple[dict[str, list[str]], Mapping[str, _Subfolders]]:
    """Return the samples directly in each folder, and those under each folder's subfolders."""
    by_relative_folder: dict[str, list[str]] = defaultdict(list)
    for path in listing.paths:
        by_relative_folder[os.path.dirname(listing.relative(path))].append(path)
    files_in = {}
    subfolders_in: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for relative_folder, paths in by_relative_folder.items():
        folder = listing.root
        for name in filter(None, relative_folder.split("/")):
            subfolders_in[folder].setdefault(name, []).extend(paths)
            folder = os.path.join(folder, name)
        files_in[folder] = paths
    return files_in, subfolders_in


def _two_levels_error(folder: str, files: Sequence[str], subfolders: _Subfolders) -> UsageError:
    deeper = [path for paths in subfolders.values() for path in paths]
    return UsageError(
        f"the samples could be the {_describe_files(files)} directly in {folder}, "
        f"or the {_describe_files(deeper)} in its subfolders",
        f"Give {for_shell(folder, _pattern_for(files))} for the files directly in it, "
        f"{for_shell(folder, '*/')} for its subfolders, or {for_shell(folder, '*')} for both.",
    )


def _check_subfolders(folder: str, subfolders: _Subfolders, kind: str) -> None:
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
    """Return the subfolders that are named for masks, or else all those beside an images/."""
    masks = list(filter(is_mask_folder_name, names))
    if masks:
        return masks
    if any(re.fullmatch(_INPUT_FOLDER, _normalise(name)) for name in names):
        return [name for name in names if not re.search("image|img|input", name.lower())]
    return []


def _masks_by_content(subfolders: _Subfolders) -> list[str]:
    """Return the subfolders of mask-like images that are named after the photos in another."""
    from dlatool.data.images import looks_like_a_mask  # Pillow is slow to import

    names_in = {}
    occurrences: Counter[str] = Counter()
    for subfolder, paths in subfolders.items():
        names_in[subfolder] = set(distinctive_parts(list(map(_bare_stem, paths))))
        occurrences.update(names_in[subfolder])

    masks = []
    has_photos = False
    for subfolder, paths in subfolders.items():
        if all(occurrences[name] == 1 for name in names_in[subfolder]):
            continue
        verdicts = set(map(looks_like_a_mask, paths[:_IMAGES_TO_INSPECT])) - {None}
        if verdicts == {True}:
            masks.append(subfolder)
        elif verdicts == {False}:
            has_photos = True
    return masks if has_photos else []


def _check_masks_among(folder: str, paths: Sequence[str]) -> None:
    """Refuse a mask beside its photo, such as 1_mask.png or 1.png beside 1.jpg."""
    from dlatool.data.images import looks_like_a_mask

    by_sample = defaultdict(list)
    named_masks = set()
    for path in paths:
        words = words_in(_bare_stem(path))
        rest = (word for word in words if word not in _MASK_WORDS and word not in _INPUT_WORDS)
        by_sample[" ".join(rest)].append(path)
        if not _MASK_WORDS.isdisjoint(words):
            named_masks.add(path)
    # Among many photos, ski_mask.jpg beside ski.jpg is just another photo.
    if len(named_masks) < _MIN_MASK_SHARE * len(paths):
        named_masks.clear()
    groups = [group for group in by_sample.values() if len(group) > 1]
    for number, group in enumerate(groups):
        masks = named_masks.intersection(group)
        if not masks and number < _IMAGES_TO_INSPECT:
            masks = set(filter(looks_like_a_mask, group))
        photos = set(group) - masks
        if masks and photos:
            raise UsageError(
                f"{min(masks)} seems to be the mask of {min(photos)}, and not a sample",
                "Move the masks to a folder of their own, or give a pattern that matches the "
                f"samples alone. To run every image, give {for_shell(folder, '*')}.",
            )


def _normalise(name: str) -> str:
    return " ".join(words_in(name))


def _bare_stem(path: str) -> str:
    return os.path.splitext(os.path.basename(path))[0]


def _describe_files(paths: Sequence[str]) -> str:
    more = ", ..." if len(paths) > 1 else ""
    return f"{counted(len(paths), 'file')} ({paths[0]}{more})"


def _pattern_for(paths: Sequence[str]) -> str:
    extensions = {os.path.splitext(path)[1] for path in paths}
    return f"*{extensions.pop()}" if len(extensions) == 1 else "*.*"
