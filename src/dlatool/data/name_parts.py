"""Finds the parts of file names that tell one sample from another."""

import re
from collections.abc import Iterator, Sequence

# The names of two folders' files, each cut down in the same way.
Spelling = tuple[list[str], list[str]]


_HASH = r"(?i)(?<![^\W_])(?=[\d-]*[a-f])[\da-f-]{16,}(?![^\W_])"
_AS_LETTERS = str.maketrans("0123456789-", "ghijklmnopq")


def words_in(name: str) -> list[str]:
    """Split a name into runs of letters, in lower case, and numbers without leading zeros."""
    return re.findall(r"[^\W\d_]+|[1-9][0-9]*|0(?![0-9])", name.lower())


def numbers_in(name: str) -> list[str]:
    return list(filter(str.isdecimal, words_in(name)))


def distinctive_parts(names: Sequence[str]) -> list[str]:
    """Remove what all the names share, so that left_01 and right_1 come out equal."""
    word_lists = list(map(words_in, names))
    if len(word_lists) > 1:
        # Numbers go by position, from each end in turn: the 1 of cam1 is not the 1 of frame1.
        for _ in range(2):
            word_lists = [words[::-1] for words in _drop_constant_positions(word_lists)]
        shared = set(filter(str.isalpha, word_lists[0])).intersection(*word_lists)
        for words in word_lists:
            for word in shared:
                words.remove(word)
    return [" ".join(words) for words in word_lists]


def without_shared_letters(left: Sequence[str], right: Sequence[str]) -> Iterator[Spelling]:
    """Yield both lists of names without a mark that is joined to them, as in catL and catR."""
    if min(len(left), len(right)) < 2:
        return
    left_ends = _shared_ends(left)
    right_ends = _shared_ends(right)
    # One side can share more by chance, as catL and cowL do.
    start, end = map(min, left_ends, right_ends)
    yield _trim(left, start, end), _trim(right, start, end)
    yield _trim(left, *left_ends), _trim(right, *right_ends)


def identifying_fields(left: Sequence[str], right: Sequence[str]) -> Iterator[Spelling]:
    """Yield each run of words that tells the files apart on both sides, as f1 does in f1_t100."""
    left = list(map(_spell_hashes_as_words, left))
    right = list(map(_spell_hashes_as_words, right))
    yield from _unique_fields(left, right)
    yield from _unique_fields(distinctive_parts(left), distinctive_parts(right))


def _unique_fields(left: Sequence[str], right: Sequence[str]) -> Iterator[Spelling]:
    left_words = list(map(words_in, left))
    right_words = list(map(words_in, right))
    lengths = set(map(len, left_words + right_words))
    for field in _candidate_fields(lengths):
        left_fields = [" ".join(words[field]) for words in left_words]
        right_fields = [" ".join(words[field]) for words in right_words]
        if len(set(left_fields)) == len(left) and len(set(right_fields)) == len(right):
            yield left_fields, right_fields


def _candidate_fields(lengths: set[int]) -> Iterator[slice]:
    """Yield every prefix and suffix, and every single word if all names have equally many."""
    counts = range(1, max(lengths) + 1)
    for count in counts:
        yield slice(count)
    for count in counts:
        yield slice(-count, None)
    if len(lengths) == 1:
        for count in counts:
            yield slice(count - 1, count)


def _spell_hashes_as_words(name: str) -> str:
    """Turn a hash's digits into letters, so that they are not taken for a sample's number."""
    return re.sub(_HASH, lambda found: found[0].translate(_AS_LETTERS), name)


def _drop_constant_positions(word_lists: list[list[str]]) -> list[list[str]]:
    columns = enumerate(zip(*word_lists, strict=False))
    constant = {position for position, column in columns if len(set(column)) == 1}
    remaining = []
    for words in word_lists:
        remaining.append([word for position, word in enumerate(words) if position not in constant])
    return remaining


def _shared_ends(names: Sequence[str]) -> tuple[int, int]:
    """Count the characters that all the names start with, and end with, up to any digit."""
    return _shared_start(names), _shared_start([name[::-1] for name in names])


def _shared_start(names: Sequence[str]) -> int:
    count = 0
    for characters in zip(*names, strict=False):
        if len(set(characters)) > 1 or characters[0].isdecimal():
            break
        count += 1
    return count


def _trim(names: Sequence[str], start: int, end: int) -> list[str]:
    return [" ".join(words_in(name[start : len(name) - end])) for name in names]
