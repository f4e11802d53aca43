"""Holds the files of a data set, and checks the order in which they are read."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from dlatool import messages
from dlatool.errors import UsageError


class Listing(NamedTuple):
    """Lists the files that are samples, in the order in which they run."""

    root: str  # the folder, or the part of a pattern before its first wildcard
    kind: str  # "images" or "arrays"
    paths: list[str]
    order: str | None = None  # --order, if it was given
    is_pattern: bool = False
    skipped_arrays: Sequence[str] = ()  # the array files among the images

    @property
    def folder(self) -> str:
        """The root, as a message shows it."""
        return self.root or "."

    def stems(self) -> list[str]:
        return list(map(self.stem_of, self.paths))

    def stem_of(self, path: str) -> str:
        """Return a path from the root, without its extension."""
        return os.path.splitext(self.relative(path))[0]

    def relative(self, path: str) -> str:
        return path.removeprefix(os.path.join(self.root, ""))

    def in_other_order(self) -> list[str]:
        """Return the paths as the user may have meant them: by number, unless --order says."""
        return self.paths if self.order else sorted(self.paths, key=number_key)

    def in_natural_order(self) -> list[str]:
        """Return the paths as a person would list them, unless --order says otherwise."""
        return self.paths if self.order else sorted(self.paths, key=natural_key)


def number_key(path: str) -> list[str]:
    """Make a key that sorts 2 before 10, and otherwise by name."""
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(32), path).split("/")


def natural_key(path: str) -> list[tuple[str, str]]:
    """Make a key that sorts 2 before 10 and a before B, as a file manager does."""
    return [(part.casefold(), part) for part in number_key(path)]


def check_order(listing: Listing, partner: str, count: int | None = None) -> None:
    """Refuse to pair the first `count` files by position if their order is ambiguous."""
    if listing.paths[:count] != listing.in_other_order()[:count]:
        raise ambiguous_order_error(listing, partner)


def ambiguous_order_error(listing: Listing, partner: str) -> UsageError:
    """Make the error for files of ambiguous order that are paired with `partner` by position."""
    return UsageError(
        f"the files of {listing.folder} are paired in order with {partner}, and could be in "
        f"either of two orders: {_first_difference(listing)}",
        "Add --order natural if 2 comes before 10 and a before B, or --order name for the reverse.",
    )


def warn_of_order(listing: Listing | None) -> None:
    """Warn of a surprising order, for results that are saved without their files' names."""
    if listing and listing.paths != listing.in_other_order():
        messages.warn(
            f"{listing.folder} is read in name order, where 10 comes before 2; "
            "add --order natural to read 2 first"
        )


def _first_difference(listing: Listing) -> str:
    other = listing.in_other_order()
    if other == listing.paths:
        other = listing.in_natural_order()
    pairs = zip(listing.paths, other, strict=True)
    by_name, by_number = next(pair for pair in pairs if pair[0] != pair[1])
    return f"{listing.relative(by_name)} could come before or after {listing.relative(by_number)}"
