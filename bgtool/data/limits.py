"""How large an input may be, and the blocks in which large arrays are handled."""

import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from bgtool.errors import BgtoolError

MAX_COLUMNS = 2048
_BLOCK_VALUES = 1 << 20
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def memory_bytes() -> int:
    """The machine's memory, or its container's share where that is less."""
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    share = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    return physical if share == "max" else min(physical, int(share))


def check_size(path: Path, declared_bytes: int) -> None:
    limit = memory_bytes() // 2
    if declared_bytes > limit:
        raise BgtoolError(
            f"{path} declares {gigabytes(declared_bytes)} of arrays, and the limit is half of this machine's memory, "
            f"{gigabytes(limit)}. Use a part of the data or a machine with more memory."
        )


def gigabytes(count: int) -> str:
    return f"{count / 1e9:,.0f} GB" if count >= 1e11 else f"{count / 1e9:.3g} GB"


def row_blocks(shape: Sequence[int]) -> Iterator[slice]:
    """Cut an array's rows into blocks of a few megabytes, so that temporaries stay small."""
    step = max(1, _BLOCK_VALUES // max(1, math.prod(shape[1:])))
    return (slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step))
