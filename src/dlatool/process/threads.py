"""Running tasks on several threads, ahead of the code that needs their results."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import TypeVar

# Beyond these, threads mostly wait for the interpreter.
READING_THREADS = min(8, len(os.sched_getaffinity(0)))

_Result = TypeVar("_Result")
_TaskQueue = SimpleQueue[tuple[Callable[[], _Result], Future[_Result]] | None]


def prefetch(
    tasks: Iterable[Callable[[], _Result]], threads: int, lookahead: int | None = None
) -> Generator[_Result, None, None]:
    """Yield the tasks' results in order, while threads work on the next ones.

    By default it starts twice as many as there are threads. With no thread, each task runs when
    its result is asked for. Close the generator before anything that the tasks use.
    """
    if not threads:
        for task in tasks:
            yield task()
        return
    waiting: _TaskQueue[_Result] = SimpleQueue()
    started: deque[Future[_Result]] = deque()
    # A ThreadPoolExecutor refuses work once the main thread has ended, and a model may outlive it.
    workers = [threading.Thread(target=_serve, args=[waiting], daemon=True) for _ in range(threads)]
    try:
        for worker in workers:
            worker.start()
        for task in tasks:
            started.append(Future())
            waiting.put((task, started[-1]))
            if len(started) > (lookahead or 2 * threads):
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        for future in started:
            future.cancel()
        for _ in workers:
            waiting.put(None)
        for worker in workers:
            if worker.is_alive():
                worker.join()


def _serve(waiting: _TaskQueue[_Result]) -> None:
    for task, future in iter(waiting.get, None):
        if not future.set_running_or_notify_cancel():
            continue
        try:
            future.set_result(task())
        except BaseException as failure:
            future.set_exception(failure)
