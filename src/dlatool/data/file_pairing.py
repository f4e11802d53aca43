"""Pairing the files of one folder with those of another, or with the rows of an array."""

import os
import re
from collections.abc import Iterator, Sequence

from dlatool import messages
from dlatool.data.datasets import Dataset
from dlatool.data.listing import Listing, check_order, unsettled_order
from dlatool.data.name_parts import (
    Spelling,
    distinctive_parts,
    identifying_fields,
    numbers_in,
    without_shared_letters,
    words_in,
)
from dlatool.errors import FileError


def pair_inputs(datasets: Sequence[Dataset | None], limit: int | None) -> None:
    """Put the samples of a model's inputs in step. None stands for a raw buffer."""
    listed = [dataset for dataset in datasets if dataset and dataset.listing]
    # Labels and references follow the first input that has a file for each sample.
    lead = next((dataset for dataset in listed if dataset.files), listed[0] if listed else None)
    if lead is None:
        return
    for dataset in datasets:
        if dataset is not lead:
            pair_samples(dataset, lead.listing, lead.count, limit)


def pair_samples(
    samples: Dataset | None, lead: Listing | None, available: int, count: int | None
) -> None:
    """Put `samples` in step with `lead`, which has `available` samples of which `count` run."""
    listing = samples.listing if samples else None
    has_files = bool(samples and samples.files)
    lead_has_files = bool(lead and len(lead.paths) == available)
    if listing and lead and (len(listing.paths) == len(lead.paths) or has_files & lead_has_files):
        pair_by_name(listing, lead, count)
        return
    if lead:
        partner = f"the samples of {samples.label}" if samples else "the rows of an array"
        check_order(lead, partner, count if lead_has_files else None)
    if listing:
        check_order(listing, "the rows of an array", count if has_files else None)


def pair_by_name(listing: Listing, lead: Listing, count: int | None = None) -> None:
    """Reorder `listing` to follow `lead`: all of its files, or the first `count`.

    Files whose names have nothing in common stay in their order.
    """
    followed = lead._replace(paths=lead.paths[:count]) if len(listing.paths) == count else lead
    tried = []
    for ours, theirs in _spellings(listing, followed):
        tried.append((ours, theirs))
        by_name = dict(zip(ours, listing.paths, strict=True))
        if len(by_name) == len(ours) == len(theirs) and by_name.keys() == set(theirs):
            listing.paths[:] = [by_name[name] for name in theirs]
            _check_subfolders(listing, followed)
            return
    _check_no_overlap(listing, followed, tried)
    fields = list(identifying_fields(_bare_stems(listing), _bare_stems(followed)))
    if any(ours == theirs for ours, theirs in fields):
        _check_subfolders(listing, followed)
        return
    _check_no_overlap(listing, followed, fields)
    _check_not_other_numbers(listing, followed)
    _check_same_pairs_in_either_order(listing, lead, count)
    if len(listing.paths) == len(followed.paths):
        messages.note(
            f"pairing the files of {lead.root or '.'} and {listing.root or '.'} by position, "
            f"as their names do not tell: {lead.paths[0]} goes with {listing.paths[0]}"
        )


def _spellings(listing: Listing, lead: Listing) -> Iterator[Spelling]:
    """The files' names, from the strictest spelling to the loosest."""
    whole = listing.stems(), lead.stems()
    bare = _bare_stems(listing), _bare_stems(lead)
    yield from (whole, bare)
    for ours, theirs in (whole, bare):
        yield distinctive_parts(ours), distinctive_parts(theirs)
    yield from without_shared_letters(*bare)


def _bare_stems(listing: Listing) -> list[str]:
    return list(map(os.path.basename, listing.stems()))


def _check_no_overlap(listing: Listing, lead: Listing, spellings: list[Spelling]) -> None:
    for ours, theirs in spellings:
        if ours != theirs and (set(ours) & set(theirs)) - {""}:
            raise _partial_agreement(listing, lead, ours, theirs)


def _check_not_other_numbers(listing: Listing, lead: Listing) -> None:
    """Where both number their samples in one way, 2 is not the partner of 9."""
    ours, theirs = _bare_stems(listing), _bare_stems(lead)
    if ours == theirs:
        return
    if len(ours) == len(theirs) == 1:
        first, second = set(numbers_in(ours[0])), set(numbers_in(theirs[0]))
        is_numbered_otherwise = not (first <= second or second <= first)
    else:
        forms = {re.sub(r"\d+", "0", " ".join(words_in(name))) for name in (*ours, *theirs)}
        is_numbered_otherwise = len(forms) == 1 and not _one_counts_the_other(ours, theirs)
    if is_numbered_otherwise:
        raise FileError(
            f"the files in {lead.root or '.'} and in {listing.root or '.'} have different numbers: "
            f"{lead.paths[0]} would go with {listing.paths[0]}",
            "Give the files of one sample the same stem. For one sample, give its two files.",
        )


def _one_counts_the_other(*sides: list[str]) -> bool:
    """As 0, 1 and 2 count the files with COCO's ids 139, 285 and 632."""
    starts = []
    for names in sides:
        numbers = sorted(int(part) for part in distinctive_parts(names) if part.isdecimal())
        if numbers and numbers == list(range(numbers[0], numbers[0] + len(names))):
            starts.append(numbers[0])
    return starts in ([0], [1])


def _check_subfolders(listing: Listing, lead: Listing) -> None:
    """Where both have a subfolder of one name, cat/2 is not the partner of dog/2."""
    ours = list(map(os.path.dirname, listing.stems()))
    theirs = list(map(os.path.dirname, lead.stems()))
    if ours != theirs and (set(ours) & set(theirs)) - {""}:
        raise _partial_agreement(listing, lead, listing.stems(), lead.stems())


def _partial_agreement(
    listing: Listing, lead: Listing, ours: list[str], theirs: list[str]
) -> FileError:
    alone = _without_partner(lead, theirs, set(ours)) + _without_partner(listing, ours, set(theirs))
    problem = f"{alone[0]} has no partner" if alone else "some are repeated or out of step"
    return FileError(
        f"the names in {lead.root or '.'} and in {listing.root or '.'} agree only in part: "
        f"{problem}",
        "Give the files of one sample the same stem, and remove those that have no partner.",
    )


def _without_partner(listing: Listing, names: list[str], partners: set[str]) -> list[str]:
    return [path for path, name in zip(listing.paths, names, strict=True) if name not in partners]


def _check_same_pairs_in_either_order(listing: Listing, lead: Listing, count: int | None) -> None:
    lead_by_number = lead.in_other_order()
    other_pairs = set(zip(lead_by_number, listing.in_other_order(), strict=False))
    if other_pairs.issuperset(zip(lead.paths[:count], listing.paths, strict=False)):
        return
    if lead_by_number != lead.paths:
        raise unsettled_order(lead, f"those of {listing.root or '.'}")
    raise unsettled_order(listing, f"those of {lead.root or '.'}")
