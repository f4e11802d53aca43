"""Work that is done in children, in parallel, and cached."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dlatool.errors import LinkError
from dlatool.linker.job import LinkJob
from dlatool.process.children import Outcome
from dlatool.process.isolated import run_all_isolated

_SECONDS_TO_REMOVE_SCRATCH = 1


class LinkTask(NamedTuple):
    """Describes one cacheable piece of work for a child process."""

    key: str | None  # None: never cached
    size: int
    work: Callable[[], Any]
    finish: Callable[[Outcome], Any]  # gives the product, or raises
    is_valid: Callable[[Any], bool] = bool  # whether a product may be stored
    is_current: Callable[[Any], bool] = bool  # whether a stored one may be used again


def run_tasks(
    job: LinkJob, tasks: Sequence[LinkTask], activity: str, makes_files: bool = False
) -> list[Any]:
    """Run the tasks that are not cached, and return the products of all.

    A product that comes from the cache is made of plain tuples.
    """
    products = [job.cache.get(task.key) for task in tasks]
    missing = []
    for index, task in enumerate(tasks):
        if not (products[index] and task.is_current(products[index])):
            missing.append(index)
    # The largest first, so that no core is left with a long job at the end.
    missing.sort(key=lambda index: -tasks[index].size)
    grace = _SECONDS_TO_REMOVE_SCRATCH if makes_files else 0
    work = [tasks[index].work for index in missing]
    outcomes = run_all_isolated(work, job.parallel, None, grace, activity)
    failures = []
    for index, outcome in zip(missing, outcomes, strict=True):
        task = tasks[index]
        try:
            products[index] = task.finish(outcome)
        except LinkError as error:
            failures.append(error)
            continue
        if task.key and task.is_valid(products[index]):
            job.cache.put(task.key, products[index])
    if failures:
        distinct = dict.fromkeys(error.message for error in failures)
        raise LinkError("\n".join(distinct), failures[0].hint)
    return products
