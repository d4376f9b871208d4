"""Checking that a job fits in memory before it starts."""

import contextlib
import math
import os
from pathlib import Path

from slopewise.errors import SlopewiseError, TooLarge, quoted

_SETTING = "SLOPEWISE_MEMORY_GB"
_ALWAYS_FITS = 100e6  # bytes


def stated_limit() -> float:
    """The bytes that the user allows one job."""
    try:
        return float(os.environ.get(_SETTING) or math.inf) * 1e9
    except ValueError:
        raise SlopewiseError(
            f"{_SETTING} is {quoted(os.environ[_SETTING])}. Give a number, such as 4."
        ) from None


def _free() -> float:
    import psutil  # only large jobs need it

    process = psutil.Process()
    used, limits = process.memory_info(), [psutil.virtual_memory().available]
    with contextlib.suppress(OSError, ValueError):  # a container's share is less than its host's
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()) - used.rss)
    if hasattr(psutil, "RLIMIT_AS") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        limits.append(cap - used.vms)
    return 0.8 * max(min(limits), 0)


def require_memory(values: float, what: str, way_out: str) -> None:
    """Refuse `what` unless that many float64 values fit."""
    needed = 8 * values
    room = min(stated_limit(), _free() if needed > _ALWAYS_FITS else math.inf)
    if needed > room:
        raise TooLarge(
            f"{what} needs about {needed / 1e9:,.3g} GB of memory, and {room / 1e9:,.3g} GB can "
            f"be used. {way_out}"
        )
