"""Pairs the files of one folder with those of another, or with the rows of an array."""

import os
import re
from collections.abc import Iterator, Sequence

from dlatool import messages
from dlatool.data.datasets import Dataset
from dlatool.data.listing import Listing, ambiguous_order_error, check_order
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
    if not listed:
        return
    # Labels and references follow the first input that has a file for each sample.
    lead = next((dataset for dataset in listed if dataset.files), listed[0])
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
    if listing and lead:
        are_equally_many = len(listing.paths) == len(lead.paths)
        if are_equally_many or (has_files and lead_has_files):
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
    followed = lead
    if len(listing.paths) == count:
        followed = lead._replace(paths=lead.paths[:count])
    tried = []
    for names, lead_names in _spellings(listing, followed):
        tried.append((names, lead_names))
        by_name = dict(zip(names, listing.paths, strict=True))
        if len(by_name) == len(names) == len(lead_names) and by_name.keys() == set(lead_names):
            listing.paths[:] = [by_name[name] for name in lead_names]
            _check_subfolders(listing, followed)
            return
    _check_no_overlap(listing, followed, tried)

    # Names that share only one field, such as a frame number, must already be in step.
    fields = list(identifying_fields(_bare_stems(listing), _bare_stems(followed)))
    if any(names == lead_names for names, lead_names in fields):
        _check_subfolders(listing, followed)
        return
    _check_no_overlap(listing, followed, fields)

    _check_same_numbers(listing, followed)
    _check_same_pairs_in_either_order(listing, lead, count)
    if len(listing.paths) == len(followed.paths):
        messages.note(
            f"pairing the files of {lead.folder} and {listing.folder} by position, "
            f"since their names do not match: {lead.paths[0]} goes with {listing.paths[0]}"
        )


def _spellings(listing: Listing, lead: Listing) -> Iterator[Spelling]:
    """Yield the names of both sides' files, from the strictest spelling to the loosest."""
    whole = listing.stems(), lead.stems()
    bare = _bare_stems(listing), _bare_stems(lead)
    yield from (whole, bare)
    for names, lead_names in (whole, bare):
        yield distinctive_parts(names), distinctive_parts(lead_names)
    yield from without_shared_letters(*bare)


def _bare_stems(listing: Listing) -> list[str]:
    return list(map(os.path.basename, listing.stems()))


def _check_no_overlap(listing: Listing, lead: Listing, spellings: list[Spelling]) -> None:
    """Refuse names of which some match and some do not."""
    for names, lead_names in spellings:
        if names != lead_names and (set(names) & set(lead_names)) - {""}:
            raise _partial_match_error(listing, lead, names, lead_names)


def _check_same_numbers(listing: Listing, lead: Listing) -> None:
    """Refuse to pair 2 with 9, where both sides number their samples in the same way."""
    names = _bare_stems(listing)
    lead_names = _bare_stems(lead)
    if names != lead_names and _have_different_numbers(names, lead_names):
        raise FileError(
            f"the files in {lead.folder} and in {listing.folder} have different numbers: "
            f"{lead.paths[0]} would go with {listing.paths[0]}",
            "Give the files of one sample the same stem. For one sample, give its two files.",
        )


def _have_different_numbers(names: list[str], lead_names: list[str]) -> bool:
    if len(names) == len(lead_names) == 1:
        numbers = set(numbers_in(names[0]))
        lead_numbers = set(numbers_in(lead_names[0]))
        return not (numbers <= lead_numbers or lead_numbers <= numbers)
    templates = {re.sub(r"\d+", "0", " ".join(words_in(name))) for name in names + lead_names}
    return len(templates) == 1 and not _one_counts_the_other(names, lead_names)


def _one_counts_the_other(*sides: list[str]) -> bool:
    """Tell whether just one side counts its files, as 0, 1, 2 beside COCO's 139, 285, 632."""
    starts = []
    for names in sides:
        numbers = sorted(int(part) for part in distinctive_parts(names) if part.isdecimal())
        if numbers and numbers == list(range(numbers[0], numbers[0] + len(names))):
            starts.append(numbers[0])
    return starts in ([0], [1])


def _check_subfolders(listing: Listing, lead: Listing) -> None:
    """Refuse to pair cat/2 with dog/2, where both sides have a subfolder of the same name."""
    names = list(map(os.path.dirname, listing.stems()))
    lead_names = list(map(os.path.dirname, lead.stems()))
    if names != lead_names and (set(names) & set(lead_names)) - {""}:
        raise _partial_match_error(listing, lead, listing.stems(), lead.stems())


def _partial_match_error(
    listing: Listing, lead: Listing, names: list[str], lead_names: list[str]
) -> FileError:
    unpaired = _without_partner(lead, lead_names, set(names))
    unpaired += _without_partner(listing, names, set(lead_names))
    problem = f"{unpaired[0]} has no partner" if unpaired else "some are repeated or out of step"
    return FileError(
        f"the names in {lead.folder} and in {listing.folder} agree only in part: {problem}",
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
        raise ambiguous_order_error(lead, f"those of {listing.folder}")
    raise ambiguous_order_error(listing, f"those of {lead.folder}")
