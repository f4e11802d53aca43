"""--labels folders: each sample's class, from the folder that it is in."""

import os
from collections.abc import Sequence

import numpy as np

from dlatool.checks.classes import Classes
from dlatool.checks.labels import Labels
from dlatool.checks.tables import is_number
from dlatool.data.folders import class_folders_in
from dlatool.data.listing import Listing, natural_key
from dlatool.data.mixtures import check_one_split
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
    if names is None:
        if not all(places):
            raise _not_in_folders()
        _check_one_level(parent, places, class_count)
        folders = [place[0] for place in places]
        classes, names = _classes_of(folders, parent, class_count, listing.order)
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


def _classes_of(
    folders: list[str], parent: str, class_count: int, order: str | None
) -> tuple[list[int], Classes | None]:
    """From each sample's folder, with no list of names."""
    every = sorted(set(folders))
    if len(every) != class_count:
        # A pattern can leave classes out, and a class can have no samples.
        every = sorted({*every, *class_folders_in(parent)})
    if len(every) == class_count:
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
        "so the class of each is unknown",
        _LIST_THEM,
    )


def _in_class_order(folders: list[str], parent: str, order: str | None) -> list[str]:
    by_number = sorted(folders, key=natural_key)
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
