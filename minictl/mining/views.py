"""Images in, the frozen networks' outputs out: from the cache, or decoded in workers and run in batches."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import batched
from logging import getLogger
from threading import Lock

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor
from tqdm import tqdm

from minictl.data.images import BrokenImageError, ImageFile, IntensityRange, read_image
from minictl.mining.cache import Cache
from minictl.mining.tiles import Pane, levels
from minictl.models.encoders import Encoder
from minictl.progress import WORKERS, in_workers

log = getLogger(__name__)

type Tensors = dict[str, Tensor]

VIEW = "whole1"  # part of each cache key: change it when the same weights would give other outputs
CPU_BATCH = 4
LONG_RUN_SECONDS = 10
PACKED = ("tokens", "patches")


@dataclass(frozen=True)
class View:
    """What the encoders made of one pane."""

    pane: Pane
    outputs: Tensors
    extent: tuple[float, float] = (1, 1)  # its width and height in the run's finest tiles, or whole images

    @property
    def image(self) -> ImageFile:
        return self.pane.image


@dataclass
class _Pending:
    pane: Pane
    packed: Tensors = field(default_factory=dict)
    pixels: dict[Encoder, Tensor] = field(default_factory=dict)  # for each encoder that must still run


class Viewer:
    def __init__(self, encoders: Sequence[Encoder], cache: Cache) -> None:
        self.encoders, self.cache = encoders, cache
        self.intensities: IntensityRange | None = None  # for deep images
        self.tile: int | None = None
        self.device = encoders[0].device
        self.broken: dict[str, str] = {}  # by digest: why the image could not be decoded
        self.encoded = 0  # views that a network ran on
        self._expected = 0
        self._told = False
        self._decoding = Lock()
        self._decoded = lru_cache(maxsize=2)(read_image)  # for the tiles of one image, which come in a row
        self._started: tuple[float, int] | None = None

    def expect(self, panes: Iterable[Pane]) -> None:
        """Announce the whole job, so that its time and disk can be told after the first few images."""
        self._expected = self.encoded + len(
            {
                (pane.image.digest, pane.window, pane.mirrored)
                for pane in panes
                if any(self._key(pane, encoder) not in self.cache for encoder in self.encoders)
            }
        )

    def views(self, panes: Iterable[Pane]) -> Iterator[View | None]:
        """One for each pane, in order. An image that turns out to be broken gives None."""
        size = CPU_BATCH if self.device.type == "cpu" else min(encoder.gpu_batch for encoder in self.encoders)
        fetched = in_workers(self._fetch, panes, ahead=size + WORKERS)
        for batch in batched(fetched, size, strict=False):
            for encoder in self.encoders:
                self._encode(encoder, batch)
            if fresh := [pending for pending in batch if pending.pixels]:
                self.encoded += len(fresh)
                self._forecast(sum(tensor.nbytes for tensor in fresh[0].packed.values()))
            # Fresh outputs pass through 8 bits too, so that a result does not depend on the cache.
            for pending in batch:
                yield None if pending.pane.image.digest in self.broken else self._view(pending)

    def _view(self, pending: _Pending) -> View:
        pane = pending.pane
        finest = levels(pane.image.size, self.tile)[0][0]
        extent = pane.size[0] / finest[2], pane.size[1] / finest[3]
        return View(pane, _unpack(pending.packed, self.device), extent)

    def _key(self, pane: Pane, encoder: Encoder) -> str:
        image = pane.image
        window = "" if pane.whole else "_{}_{}_{}_{}".format(*pane.window)
        window += "_mirrored" * pane.mirrored
        scaling = "_{:g}_{:g}".format(*self.intensities) if image.deep and self.intensities else ""
        detail = "" if encoder.detail == 1 else f"_detail{encoder.detail:g}"
        return f"{image.digest}-{VIEW}{window}{scaling}-{encoder.weights.digest}{detail}"

    def _picture(self, pane: Pane) -> Image.Image:
        if pane.whole:
            longest = max(max(encoder.input_size(*pane.size)) for encoder in self.encoders)
            return read_image(pane.image, self.intensities, shrink=max(1, min(pane.size) / longest))
        with self._decoding:
            return self._decoded(pane.image, self.intensities).crop(pane.window)

    def _fetch(self, pane: Pane) -> _Pending:
        pending, sizes = _Pending(pane), {}
        for encoder in self.encoders:
            if cached := self.cache.get(self._key(pane, encoder)):
                pending.packed |= cached
            else:
                sizes[encoder] = encoder.input_size(*pane.size)
        if not sizes or pane.image.digest in self.broken:
            return pending
        try:
            picture = ImageOps.mirror(self._picture(pane)) if pane.mirrored else self._picture(pane)
        except BrokenImageError as error:
            self.broken[pane.image.digest] = error.reason
            return pending
        for encoder, size in sizes.items():
            pending.pixels[encoder] = torch.from_numpy(
                np.array(picture.resize(size, Image.Resampling.BICUBIC))
            )
        return pending

    @torch.no_grad()
    def _encode(self, encoder: Encoder, batch: Sequence[_Pending]) -> None:
        by_shape = defaultdict(list)
        for pending in batch:
            if encoder in pending.pixels:
                by_shape[pending.pixels[encoder].shape].append(pending)
        for group in by_shape.values():
            outputs = _pack(encoder.encode(torch.stack([pending.pixels[encoder] for pending in group])))
            for index, pending in enumerate(group):
                own = {name: tensor[index].contiguous() for name, tensor in outputs.items()}
                self.cache.put(self._key(pending.pane, encoder), own)
                pending.packed |= own

    def kept(self, name: str, encoder: Encoder, make: Callable[[], Tensor]) -> Tensor:
        """Any other output of a network, from the cache if it is there."""
        key = f"{name}-{encoder.weights.digest}"
        if not (cached := self.cache.get(key)):
            self.cache.put(key, cached := {"output": make().cpu().contiguous()})
        return cached["output"].to(self.device)

    def _forecast(self, view_bytes: int) -> None:
        self._started = self._started or (time.monotonic(), self.encoded)  # after loading and warming up
        elapsed, timed = time.monotonic() - self._started[0], self.encoded - self._started[1]
        left = self._expected - self.encoded
        if not self._told and elapsed > 2 and timed and left * elapsed / timed > LONG_RUN_SECONDS:
            self._told = True
            disk = min(left * view_bytes, self.cache.room)
            log.info(
                f"{left:,} more views to encode on {self.device}: about "
                f"{tqdm.format_interval(left * elapsed / timed)} and {tqdm.format_sizeof(disk, 'B')} of "
                "cache. Stop at any time: the same command goes on from there."
            )


def _pack(outputs: Tensors) -> Tensors:
    """A batch's wide outputs in 8 bits, on the CPU. Each channel has its own range: a few are huge."""
    packed = dict(outputs)
    for name in outputs.keys() & PACKED:
        within_image = tuple(range(1, outputs[name].ndim - 1))
        low, high = (
            outputs[name].amin(within_image, keepdim=True),
            outputs[name].amax(within_image, keepdim=True),
        )
        step = (high - low).clamp(min=1e-12) / 255
        packed |= {
            name: ((outputs[name] - low) / step).round().byte(),
            f"{name}.low": low,
            f"{name}.step": step,
        }
    return {name: tensor.cpu() for name, tensor in packed.items()}


def _unpack(packed: Tensors, device: torch.device) -> Tensors:
    outputs = {name: tensor.to(device) for name, tensor in packed.items()}
    for name in outputs.keys() & PACKED:
        outputs[name] = outputs[name] * outputs.pop(f"{name}.step") + outputs.pop(f"{name}.low")
    return outputs
