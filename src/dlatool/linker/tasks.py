"""Work that is done in children, in parallel, and cached."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dlatool.errors import LinkError
from dlatool.linker.job import LinkJob
from dlatool.process.children import Outcome
from dlatool.process.isolated import run_all_isolated

_SECONDS_TO_REMOVE_SCRATCH = 1


class LinkTask(NamedTuple):
    key: str | None  # None: never cached
    size: int
    work: Callable[[], Any]
    finish: Callable[[Outcome], Any]  # gives the product, or raises
    is_valid: Callable[[Any], bool] = bool  # whether a product may be stored
    is_current: Callable[[Any], bool] = bool  # whether a stored one may be used again


def run_tasks(
    job: LinkJob, tasks: Sequence[LinkTask], activity: str, makes_files: bool = False
) -> list[Any]:
    """Their products. One that has come through the cache is plain tuples."""
    products = [job.cache.get(task.key) for task in tasks]
    missing = [
        at for at, task in enumerate(tasks) if not (products[at] and task.is_current(products[at]))
    ]
    # The largest first, so that no core is left with a long job at the end.
    missing.sort(key=lambda at: -tasks[at].size)
    grace = _SECONDS_TO_REMOVE_SCRATCH if makes_files else 0
    work = [tasks[at].work for at in missing]
    failures = []
    for at, outcome in zip(
        missing, run_all_isolated(work, job.parallel, None, grace, activity), strict=True
    ):
        try:
            products[at] = tasks[at].finish(outcome)
        except LinkError as error:
            failures.append(error)
        else:
            if tasks[at].key and tasks[at].is_valid(products[at]):
                job.cache.put(tasks[at].key, products[at])
    if failures:
        raise LinkError(
            "\n".join(dict.fromkeys(error.message for error in failures)), failures[0].hint
        )
    return products
