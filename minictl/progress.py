"""Going through many items: in worker threads, and with a progress bar."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from tqdm import tqdm

from minictl import ranks

WORKERS = min(16, os.process_cpu_count() or 1)


def in_workers[Item, Made](
    work: Callable[[Item], Made], items: Iterable[Item], ahead: int = 2 * WORKERS
) -> Iterator[Made]:
    """`map`, in threads, holding at most `ahead` results that nobody has asked for yet.

    Pillow and xxhash release the GIL, and threads need no `__main__` guard in a user's script.
    """
    with ThreadPoolExecutor(WORKERS) as workers:
        yield from workers.map(work, items, buffersize=ahead)


def with_progress[Item](images: Iterable[Item], label: str, total: int) -> Iterable[Item]:
    """A bar with the time left, on stderr. Quick work shows none, and a log file gets few updates."""
    interval = 0.2 if sys.stderr.isatty() else 5
    return tqdm(
        images,
        label,
        total,
        unit=" images",
        delay=0.5,
        mininterval=interval,
        smoothing=0.05,
        disable=not ranks.leads(),
    )
