"""Pairing the files of one folder with those of another, or with the rows of an array."""

import os
from collections.abc import Iterator, Sequence

from dlatool.data.datasets import Dataset
from dlatool.data.listing import Listing, check_order, distinctive_parts, unsettled_order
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
    for ours, theirs in zip(_spellings(listing), _spellings(followed), strict=True):
        tried.append((ours, theirs))
        by_name = dict(zip(ours, listing.paths, strict=True))
        if len(by_name) == len(ours) == len(theirs) and by_name.keys() == set(theirs):
            listing.paths[:] = [by_name[name] for name in theirs]
            _check_subfolders(listing, followed)
            return
    for ours, theirs in tried:
        if ours != theirs and set(ours) & set(theirs):
            raise _partial_agreement(listing, followed, ours, theirs)
    _check_same_pairs_in_either_order(listing, lead, count)


def _spellings(listing: Listing) -> Iterator[list[str]]:
    """Its files' names, from the strictest spelling to the loosest."""
    whole = listing.stems()
    bare = list(map(os.path.basename, whole))
    yield from (whole, bare)
    yield from map(distinctive_parts, (whole, bare))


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
    problem = f"{alone[0]} has no partner" if alone else "some are repeated"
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
