"""--labels folders: each sample's class, from the folder that it is in."""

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
    """For the first `count` samples. Also the classes' names, which may be the folders' own."""
    if listing is None:
        raise _not_in_folders()
    check_one_split(listing)
    parent, places = _places(listing)
    splits, places = _without_splits(places, names)
    if names is None:
        if not all(places):
            raise _not_in_folders()
        _check_one_level(parent, places, class_count)
        folders = [place[0] for place in places]
        every = _class_folders(folders, parent, splits, class_count)
        classes, names = _classes_of(folders, every, parent, class_count, listing.order)
    else:
        with about(parent or "."):
            classes = _classes_by_name(parent, places[:count], names)
    return Labels(np.array(classes[:count], np.int64)), names


def _places(listing: Listing) -> tuple[str, list[list[str]]]:
    """The folder that holds the classes, and the folders from there down to each sample.

    A folder such as val/, that holds every sample in folders of their own, is no class.
    """
    parent = listing.root
    places = [stem.split("/")[:-1] for stem in listing.stems()]
    while all(len(place) > 1 and place[0] == places[0][0] for place in places):
        parent = os.path.join(parent, places[0][0])
        places = [place[1:] for place in places]
    return parent, places


def _without_splits(
    places: list[list[str]], names: Classes | None
) -> tuple[list[str], list[list[str]]]:
    """A pattern can take train/ and val/ together, and they are no classes. Also their names."""
    outer = sorted({place[0] if place else "" for place in places})
    splits = set(map(split_of, outer))
    if len(splits) < 2 or None in splits or (names and all(name in names for name in outer)):
        return [], places
    return outer, [place[1:] for place in places]


def _classes_by_name(parent: str, places: list[list[str]], names: Classes) -> list[int]:
    if any(folder in names for place in places for folder in place) and all(places):
        named = (next((name for name in place if name in names), place[0]) for place in places)
        return list(map(names.index_of, named))
    # The input can be the folder of one class.
    own = os.path.basename(os.path.abspath(parent))
    if own in names and len({tuple(place) for place in places}) == 1:
        return [names.index_of(own)] * len(places)
    if not all(places):
        raise _not_in_folders()
    folders = [place[0] for place in places]
    if _are_class_numbers(folders, len(names.names)):
        return list(map(int, folders))
    return list(map(names.index_of, folders))


def _check_one_level(parent: str, places: list[list[str]], class_count: int) -> None:
    """Folders inside the outer ones could be the classes if they recur, or are just as many."""
    pairs = {(place[0], name) for place in places for name in place[1:]}
    inner = sorted({name for _, name in pairs})
    if len(inner) > 1 and (len(inner) < len(pairs) or len(inner) == class_count):
        outer = dict.fromkeys(place[0] for place in places)
        raise UsageError(
            f"the classes in {parent or '.'} could be the outer folders ({quoted(outer, 3)}) "
            f"or the inner ones ({quoted(inner, 3)})",
            _LIST_THEM,
        )


def _class_folders(
    folders: list[str], parent: str, splits: list[str], class_count: int
) -> list[str]:
    """In name order, with those that a pattern leaves out. An empty folder may be no class."""
    every = set(folders)
    if len(every) == class_count:
        return sorted(every)
    for split in splits or [""]:
        for name, has_samples in subfolders_of(os.path.join(parent, split)).items():
            if has_samples and not is_mask_folder_name(name):
                every.add(name)
            elif is_number(name) and int(name) >= class_count:
                raise UsageError(
                    f"{os.path.join(parent, split, name)} has no samples, "
                    "and the other folders' classes depend on whether it is one",
                    _LIST_THEM,
                )
    return sorted(every)


def _classes_of(
    folders: list[str], every: list[str], parent: str, class_count: int, order: str | None
) -> tuple[list[int], Classes | None]:
    """From each sample's folder among `every` one, with no list of names."""
    if len(every) == class_count:
        _check_numbers_keep_their_places(every, parent)
        names = Classes([[folder] for folder in _in_class_order(every, parent, order)])
        return list(map(names.index_of, folders)), names
    if len(every) > class_count:
        raise FileError(
            f"{parent or '.'} has {len(every):,} folders, and the output {class_count:,} classes",
            "Remove those that are no class, or list the classes with --classes.",
        )
    if _are_class_numbers(every, class_count):
        return list(map(int, folders)), None
    raise UsageError(
        f"{parent or '.'} has {counted(len(every), 'folder')} for {class_count:,} classes, "
        "not counting any without samples, so the class of each is unknown",
        _LIST_THEM,
    )


def _check_numbers_keep_their_places(folders: list[str], parent: str) -> None:
    """In 0, 2 and unknown, 2 could be the second class or the third."""
    numbers = list(filter(is_number, folders))
    if len(numbers) == len(folders) or not _are_class_numbers(numbers, len(folders)):
        return
    for place, folder in enumerate(sorted(folders, key=number_key)):
        if is_number(folder) and int(folder) != place:
            others = (name for name in folders if not is_number(name))
            raise UsageError(
                f"{os.path.join(parent, folder)} could be class {int(folder)} by its name, "
                f"or class {place} by its place beside {quoted(others, 3)}",
                f"{_LIST_THEM} Move out any that is no class.",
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


def _not_in_folders() -> UsageError:
    return UsageError(
        "--labels folders needs each sample to be a file in the folder of its class",
        "Give --input the folder that holds those folders, and no image of its own.",
    )
