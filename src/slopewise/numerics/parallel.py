"""Ordered work on all cores. Results never depend on the number of threads."""

import contextlib
import functools
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Out = TypeVar("Out")

_worker = threading.local()
# glibc returns freed scratch to the system, and faults it in again for the next block, until it
# has seen a larger allocation freed. This one is never touched, so it costs no memory.
bytes(30 << 20)


def thread_count() -> int:
    """SLOPEWISE_THREADS or OMP_NUM_THREADS if set, else the cores that we may use."""
    if getattr(_worker, "busy", False):
        return 1
    for variable in ("SLOPEWISE_THREADS", "OMP_NUM_THREADS"):
        if (setting := os.environ.get(variable, "")).isdigit():
            return max(1, int(setting))
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@functools.cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def fork_safe_lock() -> "threading.Lock":
    """A fork waits for it, since no thread of the child would release it."""
    lock = threading.Lock()
    if hasattr(os, "register_at_fork"):
        release = lock.release
        os.register_at_fork(before=lock.acquire, after_in_parent=release, after_in_child=release)
    return lock


class _SerialBlas:
    """Holds BLAS to one thread while any caller is inside, then restores the user's setting."""

    def __init__(self) -> None:
        self._lock, self._callers = fork_safe_lock(), 0
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: self._leave(self._callers))

    def __enter__(self) -> None:
        with self._lock:
            if self._callers == 0:
                self._limit = _blas().limit()  # it only notes the user's setting
                try:
                    for library in _blas().lib_controllers:
                        library.set_num_threads(1)
                    self._let_go()
                except KeyboardInterrupt:
                    self._limit.restore_original_limits()
                    raise
            self._callers += 1

    def __exit__(self, *details: object) -> None:
        self._leave(1)

    def _leave(self, callers: int) -> None:
        with self._lock:
            if 0 < self._callers <= callers:
                self._limit.restore_original_limits()
                self._let_go()
            self._callers = max(self._callers - callers, 0)

    @staticmethod
    def _let_go() -> None:
        """threadpoolctl ignores other threads until the one that set a limit ends a with block."""
        with _blas().select(user_api=[]).limit():
            pass


serial_blas = _SerialBlas()


def _mark_busy() -> None:
    _worker.busy = True


@functools.cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Starting threads takes as long as a small job. A forked process gets its own."""
    return ThreadPoolExecutor(threads, "slopewise", _mark_busy)


def map_ordered(work: Callable[[Item], Out], items: Iterable[Item]) -> Iterator[Out]:
    """Like `map`, on threads, with only a few items in flight. Nested calls run serially."""
    rest = iter(items)
    head = list(itertools.islice(rest, 2))
    if len(head) < 2:
        yield from map(work, head)
        return
    everything, threads = itertools.chain(head, rest), thread_count()
    with serial_blas:
        if threads == 1:
            yield from map(work, everything)
            return
        pending: deque[Future[Out]] = deque()
        try:
            for item in everything:
                pending.append(_pool(threads, os.getpid()).submit(work, item))
                if len(pending) > 4 * threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


@contextlib.contextmanager
def serially() -> Iterator[None]:
    """For a thread of someone else's pool."""
    before, _worker.busy = getattr(_worker, "busy", False), True
    try:
        with serial_blas:
            yield
    finally:
        _worker.busy = before


def read_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Fetch each item on another thread while the one before it is in use."""
    with ThreadPoolExecutor(1, "slopewise-reader") as reader:
        coming = reader.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = reader.submit(next, items, None)
            yield item


class Memo(dict[Any, Any]):
    """Results that can be worked out again, and so are not sent to other machines."""

    def of(self, key: Any, make: Callable[[], Out]) -> Out:
        if key not in self:
            self[key] = make()
        return self[key]


def ending(items: Iterable[Any]) -> contextlib.AbstractContextManager[Any]:
    """An error's traceback would keep a generator, and the threads behind it, waiting."""
    return contextlib.closing(items) if isinstance(items, Generator) else contextlib.nullcontext()


def merge_all(merge: Callable[[Out, Out], Out], parts: Iterable[Out | None]) -> Any:
    """Merge the results in order. None stands for no rows."""
    total = None
    with ending(parts):
        for part in parts:
            if part is not None:
                total = part if total is None else merge(total, part)
    return total


def add(left: Any, right: Any) -> Any:
    """The usual merge of a fold: the sum of two arrays, or of two tuples of them."""
    if isinstance(left, tuple):
        return tuple(a + b for a, b in zip(left, right))
    return left + right


def spans(total: int, size: int) -> list[slice]:
    size = max(size, 1)
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]
