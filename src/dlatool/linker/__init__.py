"""A checked and cached device linker over nvJitLink.

Records on this path are NamedTuples: a dataclass takes about a millisecond to define, and a whole
cached link takes some eighty.
"""
