"""Runs calls on worker processes, and gives their results in order."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, TypeVar

import pyarrow as pa

from ..errors import Option, TokextError

Result = TypeVar("Result")

# A forked worker shares the loaded vocabulary with its parent, but forking is safe only on Linux.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"

_WINDOWS_MAX_WORKERS = 61
_UNGUARDED_EXIT = 86
_UNGUARDED = (
    "the workers could not start. On macOS and Windows each one imports your script again, so put the call "
    'under `if __name__ == "__main__":`, or pass workers=1.'
)

_function: Any = None
_SETTINGS_LOCK = threading.Lock()


def refuse_unguarded_import() -> None:
    """Exits a spawned worker that calls `encode` on import, because the script has no main guard."""
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        raise SystemExit(_UNGUARDED_EXIT)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def lean_memory() -> Iterator[None]:
    """Lowers memory use during a run, by using the system allocator, which frees large buffers at once."""
    # If several threads run `encode`, only the first changes these process-wide settings and restores them.
    if not _SETTINGS_LOCK.acquire(blocking=False):
        yield
        return
    pool, was_unfrozen = pa.default_memory_pool(), not gc.get_freeze_count()
    pa.set_memory_pool(pa.system_memory_pool())
    # Garbage collection would walk every piece of the vocabulary, and make a forked worker copy them all.
    gc.freeze()
    try:
        yield
    finally:
        pa.set_memory_pool(pool)
        if was_unfrozen:
            gc.unfreeze()
        _SETTINGS_LOCK.release()


def map_in_order(
    function: Callable[..., Result], calls: Iterable[tuple[Any, ...]], workers: int
) -> Iterator[Result]:
    """Runs calls in worker processes, and yields their results in order.

    The next call is prepared only when a worker is idle, so no more than `workers` cores are ever busy.
    """
    calls = iter(calls)
    if sys.platform == "win32":
        workers = min(workers, _WINDOWS_MAX_WORKERS)
    # Read two calls ahead, since a single call is not worth a pool. Popping them later frees their text.
    first = deque(islice(calls, 2 if workers > 1 else 0))
    rest = chain((first.popleft() for _ in range(len(first))), calls)
    if len(first) < 2:
        yield from (function(*call) for call in rest)
        return
    waiting: deque[Future[Result]] = deque()
    running: set[Future[Result]] = set()
    context = multiprocessing.get_context(START_METHOD)
    if START_METHOD == "spawn":
        # Test for a missing main guard with an empty process. A real worker that exits before it has read
        # its large arguments could leave its parent waiting for ever.
        probe = multiprocessing.get_context("spawn").Process()
        probe.start()
        probe.join()
        if probe.exitcode == _UNGUARDED_EXIT:
            raise TokextError(_UNGUARDED)
    try:
        with ProcessPoolExecutor(workers, context, _start, (function,)) as pool:
            for call in rest:
                waiting.append(pool.submit(_call, *call))
                running.add(waiting[-1])
                if len(running) == workers:
                    done, running = wait(running, return_when=FIRST_COMPLETED)
                    if any(future.exception() for future in done):
                        break
                while waiting and waiting[0].done():
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()
    except BrokenProcessPool:
        raise TokextError(
            "a worker died, perhaps out of memory. Run again to resume, if need be with fewer ",
            Option("workers"),
            ".",
        ) from None


def _start(function: Callable[..., Any]) -> None:
    global _function
    _function = function
    # Ctrl-C reaches every process, and only the parent should report it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """Ends this worker when its parent dies, so that it cannot write into the next run's output."""
    parent, parent_id = multiprocessing.parent_process(), os.getppid()
    assert parent is not None
    # is_alive() watches a pipe that workers forked later also hold open, so the parent's id is checked too.
    while parent.is_alive() and os.getppid() == parent_id:
        parent.join(0.05)
    os._exit(1)


def _call(*arguments: Any) -> Any:
    return _function(*arguments)
