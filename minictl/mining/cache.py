"""The frozen networks' outputs on disk, by image, view and encoder."""

import shutil
from logging import getLogger
from pathlib import Path

import safetensors.torch
import xxhash
from torch import Tensor

from minictl import ranks
from minictl.atomic import write_bytes

log = getLogger(__name__)

CHECKSUM_BYTES = 8
KEEP_FREE = 1e9


class Cache:
    """An entry is a checksum followed by safetensors. One that is damaged counts as missing.

    At its budget the cache stops adding. Evicting would make a second scan miss everything.
    """

    def __init__(self, folder: Path | None, budget: float = 0) -> None:
        """With no folder, it holds nothing."""
        self.folder, self.room, self._full = folder, 0.0, budget == 0
        if folder:
            used = sum(entry.stat().st_size for entry in folder.glob("*/[!.]*"))  # drafts come and go
            self.room = max(0.0, min(budget - used, shutil.disk_usage(folder.parent).free - KEEP_FREE))
            self.room /= ranks.count()

    def __contains__(self, key: str) -> bool:
        return self.folder is not None and self._path(key).exists()

    def get(self, key: str) -> dict[str, Tensor] | None:
        if key not in self:
            return None
        entry = self._path(key).read_bytes()
        checksum, content = entry[:CHECKSUM_BYTES], entry[CHECKSUM_BYTES:]
        return safetensors.torch.load(content) if checksum == xxhash.xxh3_64_digest(content) else None

    def put(self, key: str, tensors: dict[str, Tensor]) -> None:
        if self._full:
            return
        content = safetensors.torch.save(tensors)
        if len(content) > self.room:
            self._full = True
            log.warning(
                "The cache is full (see --cache-gb). Mining goes on, but a later run redoes the rest."
            )
            return
        write_bytes(self._path(key), xxhash.xxh3_64_digest(content) + content, durable=False)
        self.room -= len(content)

    def _path(self, key: str) -> Path:
        assert self.folder
        return self.folder / key[:2] / key
