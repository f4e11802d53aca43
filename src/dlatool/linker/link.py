"""The linker's front door, which answers a cache hit before importing the rest."""

from functools import partial

from dlatool.linker.job import LinkJob
from dlatool.linker.result import LinkResult, from_stored
from dlatool.process import ownership


def link(job: LinkJob) -> LinkResult:
    key, names = job.key(), tuple(each.name for each in job.inputs)
    if stored := job.cache.get(key):
        result = from_stored(stored[1])
        # The key is of contents alone, but the messages to be replayed name files.
        if (stored[0] == names or not (result.warnings or result.notes)) and result.is_current():
            return result
    result = _built(job)
    if all(each.headers.fingerprint for each in result.sources):
        job.cache.put(key, (names, result))
    return result


def _built(job: LinkJob) -> LinkResult:
    from dlatool.native.toolchain.compilers import load_linker
    from dlatool.process import children

    # Loading it takes as long as importing the rest. With sources, a compiler is needed first.
    if ownership.may_fork() and job.parallel > 1 and not job.source_names:
        children.start_spare(partial(load_linker, job.linker.path))
    try:
        from dlatool.linker.build import build

        return build(job)
    finally:
        children.reap()
