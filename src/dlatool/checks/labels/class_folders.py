"""Takes each sample's class from the folder that it is in, for --labels folders."""

import os
from collections.abc import Sequence

import numpy as np

from dlatool.checks.labels.classes import Classes
from dlatool.checks.labels.csv_columns import is_number
from dlatool.checks.labels.label_files import Labels
from dlatool.data.folder_checks import check_one_split, is_mask_folder_name, split_of
from dlatool.data.folders import subfolders_of
from dlatool.data.listing import Listing, number_key
from dlatool.errors import FileError, UsageError, about
from dlatool.messages import counted, quoted

_LIST_THEM = "List the model's classes in order with --classes FILE, spelled as the folders are."


def labels_from_folders(
    listing: Listing | None, count: int, class_count: int, names: Classes | None
) -> tuple[Labels, Classes | None]:
    """Returns the first `count` samples' labels, and the class names, which may be the folders'."""
    if listing is None:
        raise _not_in_folders_error()
    check_one_split(listing)
    parent, subpaths = _split_paths(listing)
    splits, subpaths = _without_splits(subpaths, names)
    if names is None:
        if not all(subpaths):
            raise _not_in_folders_error()
        _check_one_level(parent, subpaths, class_count)
        folders = [subpath[0] for subpath in subpaths]
        all_folders = _class_folders(folders, parent, splits, class_count)
        classes, names = _classes_of(folders, all_folders, parent, class_count, listing.order)
    else:
        with about(parent or "."):
            classes = _classes_by_name(parent, subpaths[:count], names)
    return Labels(np.array(classes[:count], np.int64)), names


def _split_paths(listing: Listing) -> tuple[str, list[list[str]]]:
    """Returns the folder that holds the classes, and the folders from there down to each sample.

    A folder such as val/, whose subfolders hold every sample, is not a class.
    """
    parent = listing.root
    subpaths = [stem.split("/")[:-1] for stem in listing.stems()]
    while all(len(subpath) > 1 and subpath[0] == subpaths[0][0] for subpath in subpaths):
        parent = os.path.join(parent, subpaths[0][0])
        subpaths = [subpath[1:] for subpath in subpaths]
    return parent, subpaths


def _without_splits(
    subpaths: list[list[str]], names: Classes | None
) -> tuple[list[str], list[list[str]]]:
    """Returns any outer folders such as train/ and val/, and the folders inside those."""
    outer = sorted({subpath[0] if subpath else "" for subpath in subpaths})
    splits = set(map(split_of, outer))
    if len(splits) < 2 or None in splits or (names and all(name in names for name in outer)):
        return [], subpaths
    return outer, [subpath[1:] for subpath in subpaths]


def _classes_by_name(parent: str, subpaths: list[list[str]], names: Classes) -> list[int]:
    if any(folder in names for subpath in subpaths for folder in subpath) and all(subpaths):
        return [names.index_of(_first_class_name(subpath, names)) for subpath in subpaths]
    # The input can be the folder of one class.
    parent_name = os.path.basename(os.path.abspath(parent))
    if parent_name in names and len(set(map(tuple, subpaths))) == 1:
        return [names.index_of(parent_name)] * len(subpaths)
    if not all(subpaths):
        raise _not_in_folders_error()
    folders = [subpath[0] for subpath in subpaths]
    if _are_class_numbers(folders, len(names.names)):
        return list(map(int, folders))
    return list(map(names.index_of, folders))


def _first_class_name(folders: list[str], names: Classes) -> str:
    """Returns the outermost folder that names a class, or else the outermost of all."""
    for folder in folders:
        if folder in names:
            return folder
    return folders[0]


def _check_one_level(parent: str, subpaths: list[list[str]], class_count: int) -> None:
    """Refuses inner folders that could be the classes, because they recur or are as many."""
    pairs = {(subpath[0], name) for subpath in subpaths for name in subpath[1:]}
    inner = sorted({name for _, name in pairs})
    if len(inner) > 1 and (len(inner) < len(pairs) or len(inner) == class_count):
        outer = dict.fromkeys(subpath[0] for subpath in subpaths)
        raise UsageError(
            f"the classes in {parent or '.'} could be the outer folders ({quoted(outer, 3)}) "
            f"or the inner ones ({quoted(inner, 3)})",
            _LIST_THEM,
        )


def _class_folders(
    folders: list[str], parent: str, splits: list[str], class_count: int
) -> list[str]:
    """Lists the class folders by name, with those that a pattern leaves out, but no empty one."""
    all_folders = set(folders)
    if len(all_folders) == class_count:
        return sorted(all_folders)
    for split in splits or [""]:
        for name, has_samples in subfolders_of(os.path.join(parent, split)).items():
            if has_samples and not is_mask_folder_name(name):
                all_folders.add(name)
            elif is_number(name) and int(name) >= class_count:
                raise UsageError(
                    f"{os.path.join(parent, split, name)} has no samples, "
                    "and the other folders' classes depend on whether it counts as a class",
                    _LIST_THEM,
                )
    return sorted(all_folders)


def _classes_of(
    folders: list[str], all_folders: list[str], parent: str, class_count: int, order: str | None
) -> tuple[list[int], Classes | None]:
    """Numbers each sample's folder by its position among all the folders, without --classes."""
    if len(all_folders) == class_count:
        _check_numbers_match_positions(all_folders, parent)
        names = Classes([[folder] for folder in _in_class_order(all_folders, parent, order)])
        return list(map(names.index_of, folders)), names
    if len(all_folders) > class_count:
        raise FileError(
            f"{parent or '.'} has {len(all_folders):,} folders for {class_count:,} classes",
            "Remove the folders that are not classes, or list the classes with --classes.",
        )
    if _are_class_numbers(all_folders, class_count):
        return list(map(int, folders)), None
    raise UsageError(
        f"{parent or '.'} has {counted(len(all_folders), 'folder')} for {class_count:,} classes, "
        "not counting any without samples, so the class of each is unknown",
        _LIST_THEM,
    )


def _check_numbers_match_positions(folders: list[str], parent: str) -> None:
    """Refuses folders such as 0, 2 and unknown, where 2 could be the second class or the third."""
    numbers = list(filter(is_number, folders))
    if len(numbers) == len(folders) or not _are_class_numbers(numbers, len(folders)):
        return
    for position, folder in enumerate(sorted(folders, key=number_key)):
        if is_number(folder) and int(folder) != position:
            others = (name for name in folders if not is_number(name))
            raise UsageError(
                f"{os.path.join(parent, folder)} could be class {int(folder)} by its name, "
                f"or class {position} by its place beside {quoted(others, 3)}",
                f"{_LIST_THEM} Move out any folder that is not a class.",
            )


def _in_class_order(folders: list[str], parent: str, order: str | None) -> list[str]:
    by_number = sorted(folders, key=number_key)
    if order is None and by_number != folders:
        raise UsageError(
            f"the class folders in {parent or '.'} could be in either of two orders: "
            "10 could come before or after 2",
            "Add --order natural to go by their numbers, or --order name if the model was trained "
            "on these folders by torchvision or Keras.",
        )
    return by_number if order == "natural" else folders


def _are_class_numbers(folders: Sequence[str], class_count: int) -> bool:
    return all(is_number(folder) and int(folder) < class_count for folder in folders)


def _not_in_folders_error() -> UsageError:
    return UsageError(
        "--labels folders needs each sample to be a file in the folder of its class",
        "Give --input the folder that holds those folders, and no image of its own.",
    )
