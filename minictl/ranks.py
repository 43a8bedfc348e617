"""Several processes under torchrun. Rank 0 runs the command, and the others work on what it hands them.

Without torchrun there is one rank, and nothing here imports torch.
"""

import atexit
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial, wraps
from pathlib import Path
from typing import Any

from minictl.errors import MinictlError

PATIENCE = timedelta(days=30)  # a rank may wait for hours on rank 0. A lost one shows at once, by its socket


@dataclass
class _World:
    rank: int = 0
    count: int = 1
    channel: Any = None  # a gloo group, which carries Python objects


@dataclass(frozen=True)
class _Finished:
    result: Any


_world = _World()


def rank() -> int:
    return _world.rank


def count() -> int:
    return _world.count


def leads() -> bool:
    """Whether this process is the one that writes and speaks."""
    return not _launched() or os.environ["RANK"] == "0"


def local_rank() -> int | None:
    """This process's place on its machine, while it shares a command with others."""
    return int(os.environ["LOCAL_RANK"]) if count() > 1 else None


def refuse_unseen(folder: Path) -> None:
    """For a folder that rank 0 has made."""
    if not folder.is_dir():
        raise MinictlError(f"Rank {rank()} cannot see {folder}. All ranks must share that disk.")


def led[**Options, Made](command: Callable[Options, Made]) -> Callable[Options, Made]:
    """Under torchrun the command runs on rank 0, and every rank returns its result."""

    @wraps(command)
    def on_any_rank(*arguments: Options.args, **options: Options.kwargs) -> Made:
        if not _launched():
            return command(*arguments, **options)
        with _joined():
            if leads():
                return from_leader(_Finished(command(*arguments, **options))).result
            while not isinstance(work := _handed([]), _Finished):
                _collected(work())
            return work.result

    return on_any_rank


def everywhere[Made](work: Callable[[], Made]) -> list[Made]:
    """Called on rank 0: each rank's result. The others get `work` pickled."""
    return _run([work] * count())


def shared_out[Item, Made](work: Callable[[Sequence[Item]], Made], items: Sequence[Item]) -> list[Made]:
    """Called on rank 0: each rank's result for its share of the items."""
    return _run([partial(work, items[place :: count()]) for place in range(count())])


def from_leader[Item](value: Item) -> Item:
    """Called on every rank: rank 0's value."""
    return _handed([value] * count()) if count() > 1 else value


def _run[Made](works: Sequence[Callable[[], Made]]) -> list[Made]:
    if count() == 1:
        return [works[0]()]
    _handed(works)
    return _collected(works[0]())


def _handed(values: Sequence[Any]) -> Any:
    """Each rank gets its own of rank 0's values. Rank 0 keeps the original."""
    from torch.distributed import scatter_object_list

    own = [None]
    with _together():
        scatter_object_list(own, [None, *values[1:]] if leads() else None, group=_world.channel, src=0)
    return values[0] if leads() else own[0]


def _collected[Made](value: Made) -> list[Made]:
    from torch.distributed import gather_object

    values: list[Any] = [None] * count()
    with _together():
        gather_object(value, values if leads() else None, group=_world.channel, dst=0)
    return values


def _launched() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) > 1


@contextmanager
def _together() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "gloo" not in str(error).lower():
            raise
        raise MinictlError(
            "Another rank has stopped. The same command goes on from what was saved."
        ) from None


@contextmanager
def _joined() -> Iterator[None]:
    """The process group stays for later calls: a second one could meet the addresses of the first."""
    import torch.distributed as distributed

    if not distributed.is_initialized():
        store, place, size = next(distributed.rendezvous("env://", timeout=PATIENCE))
        # torchrun keeps its store through a restart, and with it the addresses of the ranks that were lost.
        store = distributed.PrefixStore(f"minictl/{os.environ['TORCHELASTIC_RESTART_COUNT']}", store)
        distributed.init_process_group("gloo", store=store, rank=place, world_size=size, timeout=PATIENCE)
        atexit.register(lambda: distributed.destroy_process_group() if distributed.is_initialized() else None)
    _world.channel = _world.channel or distributed.new_group(backend="gloo", timeout=PATIENCE)
    _world.rank, _world.count = distributed.get_rank(), distributed.get_world_size()
    try:
        yield
    finally:
        _world.rank, _world.count = 0, 1
