"""Work on several threads. An executor refuses any once the main thread has ended."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from queue import SimpleQueue
from typing import Generic, TypeVar

# Beyond these, threads mostly wait for the interpreter.
READING_THREADS = min(8, len(os.sched_getaffinity(0)))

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


def ahead(tasks: Iterable[Callable[[], _Result]], threads: int) -> Generator[_Result, None, None]:
    """Their results in order, with twice as many started as there are threads.

    With no thread, each is done when it is asked for. Close it before what the tasks use.
    """
    if not threads:
        yield from (task() for task in tasks)
        return
    waiting: SimpleQueue[_Pending[_Result] | None] = SimpleQueue()
    started: deque[_Pending[_Result]] = deque()

    def serve() -> None:
        while pending := waiting.get():
            pending.do()

    pool = [threading.Thread(target=serve, daemon=True) for _ in range(threads)]
    try:
        for thread in pool:
            thread.start()
        for task in tasks:
            started.append(_Pending(task))
            waiting.put(started[-1])
            if len(started) > 2 * threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        for pending in started:
            pending.task = None
        for _ in pool:
            waiting.put(None)
        for thread in filter(threading.Thread.is_alive, pool):
            thread.join()


class _Pending(Generic[_Result]):
    def __init__(self, task: Callable[[], _Result]) -> None:
        self.task: Callable[[], _Result] | None = task
        self._failure: BaseException | None = None
        self._running = threading.Lock()
        self._running.acquire()

    def do(self) -> None:
        try:
            if task := self.task:
                self._value = task()
        except BaseException as failure:
            self._failure = failure
        self._running.release()

    def result(self) -> _Result:
        self._running.acquire()
        if self._failure:
            raise self._failure
        return self._value
