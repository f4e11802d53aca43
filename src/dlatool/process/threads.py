"""Work on several threads. An executor refuses any once the main thread has ended."""

import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def in_parallel(
    work: Callable[[_Item], _Result], items: Sequence[_Item], threads: int
) -> list[_Result]:
    """The results in order, or the failure of the earliest item that has one."""
    results: dict[int, _Result] = {}
    failures: dict[int, BaseException] = {}
    waiting = iter(range(len(items)))

    def serve() -> None:
        while not failures and (index := next(waiting, None)) is not None:
            try:
                results[index] = work(items[index])
            except BaseException as failure:
                failures[index] = failure

    others = [threading.Thread(target=serve, daemon=True) for _ in items[1:threads]]
    for thread in others:
        thread.start()
    serve()
    for thread in others:
        thread.join()
    if failures:
        raise failures[min(failures)]
    return [results[index] for index in range(len(items))]
