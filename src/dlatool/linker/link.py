"""The linker's front door, which answers a cache hit before importing the rest."""

from dlatool.linker.job import Job
from dlatool.linker.result import LinkResult, from_stored


def link(job: Job) -> LinkResult:
    key, names = job.key(), tuple(each.name for each in job.inputs)
    if stored := job.cache.get(key):
        result = from_stored(stored[1])
        # The key is of contents alone, but the messages to be replayed name files.
        if (stored[0] == names or not (result.warnings or result.notes)) and result.is_current():
            return result
    from dlatool.linker.build import build

    result = build(job)
    if result.is_current():
        job.cache.put(key, (names, result))
    return result
