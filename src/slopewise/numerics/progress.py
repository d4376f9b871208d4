"""Progress bars on standard error, once a run has proved long and someone is watching."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from slopewise.numerics.parallel import fork_safe_lock

_QUIET_SECONDS = 1.0


class _Display:
    """A terminal holds one live display, so runs that overlap share it, a line each."""

    def __init__(self) -> None:
        self._lock = fork_safe_lock()
        self._bars: Any = None

    @contextlib.contextmanager
    def line(self, label: str) -> Iterator[Callable[..., None]]:
        from rich.console import Console  # slow to import
        from rich.markup import escape
        from rich.progress import Progress

        with self._lock:
            if self._bars is None:
                self._bars = Progress(console=Console(stderr=True), transient=True)
                self._bars.start()
            bars, task = self._bars, self._bars.add_task(escape(label), total=None)
        try:
            yield lambda done, total: bars.update(task, completed=done, total=total)
        finally:
            with self._lock:
                bars.remove_task(task)
                if not bars.tasks:
                    bars.stop()
                    self._bars = None


_display = _Display()


@contextlib.contextmanager
def progress(label: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with how much is done."""
    started, lines = time.monotonic(), list[Callable[..., None]]()
    watched = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
    with contextlib.ExitStack() as stack:

        def update(done: float) -> None:
            late = time.monotonic() - started > _QUIET_SECONDS
            if watched and late and not lines and done != total:
                lines.append(stack.enter_context(_display.line(label)))
            for line in lines:
                line(done, total)

        yield update
