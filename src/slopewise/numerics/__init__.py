"""Arrays in, arrays out: factorisation, distributions, threads and random streams."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
STREAM_BLOCK = 4096  # rows that share a random stream
