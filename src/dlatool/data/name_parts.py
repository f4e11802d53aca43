"""The parts of files' names that tell one sample from another."""

import itertools
import re
from collections.abc import Iterator, Sequence

# The names of two folders' files, each cut down in the same way.
Spelling = tuple[list[str], list[str]]


_HASH = r"(?i)(?<![^\W_])(?=[\d-]*[a-f])[\da-f-]{16,}(?![^\W_])"
_AS_LETTERS = str.maketrans("0123456789-", "ghijklmnopq")


def words_in(name: str) -> list[str]:
    """Its runs of letters in lower case, and its numbers without leading zeros."""
    return re.findall(r"[^\W\d_]+|[1-9][0-9]*|0(?![0-9])", name.lower())


def numbers_in(name: str) -> list[str]:
    return list(filter(str.isdecimal, words_in(name)))


def distinctive_parts(names: Sequence[str]) -> list[str]:
    """Each name without what all of them share, so that left_01 and right_1 come out equal."""
    split = list(map(words_in, names))
    if len(split) > 1:
        # By place, from each end in turn, since the 1 of cam1 is not that of frame1.
        for _ in range(2):
            split = [words[::-1] for words in _without_constant_places(split)]
        shared = set(filter(str.isalpha, split[0])).intersection(*split)
        for words in split:
            for word in shared:
                words.remove(word)
    return [" ".join(words) for words in split]


def without_shared_letters(ours: Sequence[str], theirs: Sequence[str]) -> Iterator[Spelling]:
    """For a mark that is joined to the name, as in catL and catR."""
    if min(len(ours), len(theirs)) < 2:
        return
    our_ends, their_ends = _shared_ends(ours), _shared_ends(theirs)
    # One side can share more by chance, as catL and cowL do.
    start, end = map(min, our_ends, their_ends)
    yield _trimmed(ours, start, end), _trimmed(theirs, start, end)
    yield _trimmed(ours, *our_ends), _trimmed(theirs, *their_ends)


def identifying_fields(ours: Sequence[str], theirs: Sequence[str]) -> Iterator[Spelling]:
    """Each run of words that tells the files apart on both sides, as f1 does in f1_t100."""
    ours, theirs = (list(map(_with_hashes_as_words, names)) for names in (ours, theirs))
    for spell in (list, distinctive_parts):
        sides = [list(map(words_in, spell(names))) for names in (ours, theirs)]
        lengths = {len(words) for side in sides for words in side}
        counts = range(1, max(lengths) + 1)
        inferences = [slice(count) for count in counts] + [slice(-count, None) for count in counts]
        if len(lengths) == 1:
            inferences += [slice(count - 1, count) for count in counts]
        for run in inferences:
            first, second = ([" ".join(words[run]) for words in side] for side in sides)
            if len(set(first)) == len(first) and len(set(second)) == len(second):
                yield first, second


def _with_hashes_as_words(name: str) -> str:
    """The digits in a hash number nothing."""
    return re.sub(_HASH, lambda found: found[0].translate(_AS_LETTERS), name)


def _without_constant_places(split: list[list[str]]) -> list[list[str]]:
    places = enumerate(zip(*split, strict=False))
    constant = {place for place, words in places if len(set(words)) == 1}
    return [[word for at, word in enumerate(words) if at not in constant] for words in split]


def _shared_ends(names: Sequence[str]) -> tuple[int, int]:
    """How many characters all start with and end with, short of any digit."""
    return _shared_start(names), _shared_start([name[::-1] for name in names])


def _shared_start(names: Sequence[str]) -> int:
    places = map(set, zip(*names, strict=False))
    shared = itertools.takewhile(lambda each: len(each) == 1 and not min(each).isdecimal(), places)
    return len(list(shared))


def _trimmed(names: Sequence[str], start: int, end: int) -> list[str]:
    return [" ".join(words_in(name[start : len(name) - end])) for name in names]
