"""The linker's entry point, which answers a cache hit before importing the rest."""

from functools import partial

from dlatool.linker.job import LinkJob
from dlatool.linker.result import LinkResult, from_stored
from dlatool.process import ownership


def link(job: LinkJob) -> LinkResult:
    """Return the job's result, from the cache if it is still valid there."""
    key = job.key()
    names = tuple(file.name for file in job.inputs)
    if stored := job.cache.get(key):
        stored_names, fields = stored
        result = from_stored(fields)
        # The key covers contents alone, but the stored messages name files.
        messages_apply = stored_names == names or not (result.warnings or result.notes)
        if messages_apply and result.is_current():
            return result
    result = _build(job)
    if all(source.headers.fingerprint for source in result.sources):
        job.cache.put(key, (names, result))
    return result


def _build(job: LinkJob) -> LinkResult:
    from dlatool.native.toolchain.compilers import load_linker
    from dlatool.process import children

    # Loading nvJitLink takes as long as importing the rest. With sources, a compiler is needed
    # first.
    if ownership.may_fork() and job.parallel > 1 and not job.source_names:
        children.start_spare(partial(load_linker, job.linker.path))
    try:
        from dlatool.linker.build import build

        return build(job)
    finally:
        children.reap()
