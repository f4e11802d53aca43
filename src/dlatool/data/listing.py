"""The files of a data set, their names, and the order in which they are read."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from dlatool import messages
from dlatool.errors import UsageError


class Listing(NamedTuple):
    """Files that are samples, in the order in which they run."""

    root: str  # the folder, or the part of a pattern before its first wildcard
    kind: str  # "images" or "arrays"
    paths: list[str]
    order: str | None = None  # --order, if it was given
    is_pattern: bool = False
    skipped_arrays: Sequence[str] = ()  # that lie among the images

    def stems(self) -> list[str]:
        return list(map(self.stem_of, self.paths))

    def stem_of(self, path: str) -> str:
        """With its subfolders."""
        return os.path.splitext(self.relative(path))[0]

    def relative(self, path: str) -> str:
        return path.removeprefix(os.path.join(self.root, ""))

    def in_other_order(self) -> list[str]:
        """The paths as the user may have meant them: by number, unless --order has settled it."""
        return self.paths if self.order else sorted(self.paths, key=number_key)

    def in_natural_order(self) -> list[str]:
        """As a person would list them, unless --order has settled it."""
        return self.paths if self.order else sorted(self.paths, key=natural_key)


def number_key(path: str) -> list[str]:
    """Sorts 2 before 10, and otherwise as name order does."""
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(32), path).split("/")


def natural_key(path: str) -> list[tuple[str, str]]:
    """Sorts 2 before 10 and a before B, as a file manager does."""
    return [(part.casefold(), part) for part in number_key(path)]


def check_order(listing: Listing, partner: str, count: int | None = None) -> None:
    """Refuse to pair the first `count` files by position if they have two orders."""
    if listing.paths[:count] != listing.in_other_order()[:count]:
        raise unsettled_order(listing, partner)


def unsettled_order(listing: Listing, partner: str) -> UsageError:
    """The error for files that have two orders, and are paired with `partner` by position."""
    return UsageError(
        f"the files of {listing.root or '.'} are paired in order with {partner}, and could be in "
        f"either of two orders: {_first_difference(listing)}",
        "Add --order natural if 2 comes before 10 and a before B, or --order name for the reverse.",
    )


def warn_of_order(listing: Listing | None) -> None:
    """For results that leave as rows of an array, without their files' names."""
    if listing and listing.paths != listing.in_other_order():
        messages.warn(
            f"{listing.root or '.'} is read in name order, where 10 comes before 2; "
            "--order natural changes that"
        )


def _first_difference(listing: Listing) -> str:
    other = listing.in_other_order()
    other = listing.in_natural_order() if other == listing.paths else other
    pairs = zip(listing.paths, other, strict=True)
    by_name, by_number = next(pair for pair in pairs if pair[0] != pair[1])
    return f"{listing.relative(by_name)} could come before or after {listing.relative(by_number)}"
