"""From examples to padded batches of weak views: resized, flipped and perhaps cropped, in workers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched

import numpy as np
import torch
from msgspec import structs
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from minictl import ranks
from minictl.data.boxes import Boxes
from minictl.data.images import ImageFile, read_image
from minictl.models.architecture import Scale
from minictl.models.faster_rcnn import STRIDE, padded
from minictl.models.sources import Source
from minictl.models.targets import Targets
from minictl.progress import WORKERS, in_workers
from minictl.training.examples import Example, TrainingSet
from minictl.training.presets import Plan
from minictl.training.sampling import Sampler, repeat_factors

LEAST_VISIBLE = 0.5  # an object that a crop cuts more than this becomes an ignore region
GPU_BUCKET = 64  # sides are padded to a multiple of it, since cuDNN plans anew for each shape
ON_AN_OBJECT = 0.7  # the share of crops that are centred near one


@dataclass(frozen=True)
class Batch:
    pixels: Tensor  # (B, 3, H, W) bytes
    sizes: Tensor  # (B, 2) width and height before padding
    targets: Targets


def batches(
    data: TrainingSet, plan: Plan, start: int, per_pass: int, device: torch.device
) -> Iterator[list[Batch]]:
    """For each step from `start`, this rank's share of its batch, in passes of at most `per_pass` images."""
    weights = (
        repeat_factors(data.examples, len(data.classes)) if plan.additions else np.ones(len(data.examples))
    )
    # Whole images of mixed shapes would be half padding, so a step has one zoom and one orientation.
    upright = np.array([e.image.size[0] < e.image.size[1] for e in data.examples]) & plan.whole_images
    sampler = Sampler(weights, plan.batch, plan.seed, ranks.rank(), ranks.count(), upright)

    def view(draw: tuple[int, int]) -> tuple[Tensor, Example]:
        own = np.random.default_rng([plan.seed, draw[0]])
        zooming = np.random.default_rng([plan.seed, draw[0] // plan.batch, 1]) if plan.whole_images else own
        zoom = np.exp(zooming.uniform(*np.log(plan.zoom)))
        return weak_view(data.examples[draw[1]], plan, data, zoom, own)

    draws = (draw for step in range(start, plan.iterations) for draw in sampler.draws(step))
    views = in_workers(view, draws, ahead=plan.batch + WORKERS)
    for step in batched(views, len(sampler.draws(0)), strict=False):
        yield [_collate(one_pass, device) for one_pass in batched(step, per_pass, strict=False)]


def first_views(data: TrainingSet, plan: Plan, device: torch.device) -> Tensor:
    """The pixels of up to 32 crops, and few enough for any device."""
    count = int(np.clip(2**21 // (plan.crop or plan.scale.long) ** 2, 2, 32))
    return next(batches(data, structs.replace(plan, batch=count * ranks.count()), 0, count, device))[0].pixels


def plain_view(
    image: ImageFile, boxes: Boxes, data: TrainingSet, scale: Scale, device: torch.device
) -> tuple[Tensor, Tensor, Tensor]:
    """A whole image at the working scale, as a batch of one: pixels, sizes, and its (N, 4) boxes there."""
    size = scale.resized(image.size)
    picture = read_image(image, data.intensities).resize(size, Image.Resampling.BICUBIC)
    pixels, sizes = padded([torch.from_numpy(np.array(picture)).to(device).permute(2, 0, 1)])
    return pixels, sizes, sizes.new_tensor(boxes.xyxy * (size * 2) / (image.size * 2))


def weak_view(
    example: Example, plan: Plan, data: TrainingSet, zoom: float, random: np.random.Generator
) -> tuple[Tensor, Example]:
    """(3, h, w) bytes, and the example with its boxes in those pixels."""
    size = np.array(plan.scale.resized(example.image.size, zoom))
    factors = np.tile(size / example.image.size, 2)
    window = np.minimum(size, plan.crop or size)
    corner = (_centre(example, data.counts, random) * size - window / 2).round().clip(0, size - window)

    picture = read_image(example.image, data.intensities, shrink=max(1, 1 / factors.max()))
    region = np.concatenate([corner, corner + window]) / np.tile(size, 2) * np.tile(picture.size, 2)
    pixels = np.array(
        picture.resize(tuple(window.tolist()), Image.Resampling.BICUBIC, tuple(region.tolist()))
    )
    whole = replace(example.boxes, xyxy=example.boxes.xyxy * factors - np.tile(corner, 2))
    boxes = whole.clipped(*window)
    if random.random() < 0.5:
        pixels = pixels[:, ::-1].copy()
        boxes = replace(boxes, xyxy=boxes.xyxy[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [window[0], 0] * 2)

    cut = (boxes.areas < LEAST_VISIBLE * whole.areas) & (example.sources <= Source.OFFLINE)
    sources = np.where(cut, Source.DOUBTFUL, example.sources)
    seen = (boxes.xyxy[:, 2:] - boxes.xyxy[:, :2]).min(axis=1) > 0.1
    return torch.from_numpy(pixels).permute(2, 0, 1), replace(
        example, boxes=boxes[seen], sources=sources[seen]
    )


def _centre(example: Example, counts: NDArray[np.int64], random: np.random.Generator) -> NDArray[np.float64]:
    """Where to crop, in 0..1: anywhere, or near an object, the likelier the rarer its class is."""
    objects: Boxes = example.objects
    if not len(objects) or not (example.unlabelled.all() or random.random() < ON_AN_OBJECT):
        return random.random(2)
    weights = 1 / counts[objects.labels]
    x1, y1, x2, y2 = random.choice(objects.xyxy, p=weights / weights.sum())
    return random.uniform((x1, y1), (x2, y2)) / example.image.size


def _collate(views: Sequence[tuple[Tensor, Example]], device: torch.device) -> Batch:
    pixels, sizes = padded(
        [pixels.to(device) for pixels, _ in views], GPU_BUCKET if device.type == "cuda" else STRIDE
    )
    examples = [example for _, example in views]

    def column(arrays: list[NDArray], filler: float) -> Tensor:
        # One row of padding more, so that a batch with no box at all has a row too.
        rows = [torch.from_numpy(np.insert(array, len(array), filler, axis=0)) for array in arrays]
        return pad_sequence(rows, batch_first=True, padding_value=filler)

    targets = Targets(
        column([example.boxes.xyxy for example in examples], 0).float(),
        column([example.boxes.labels + 1 for example in examples], 0),
        column([example.sources for example in examples], Source.PADDING),
        column([example.boxes.scores for example in examples], 0).float(),
        torch.from_numpy(np.stack([example.unlabelled for example in examples])),
    )
    return Batch(pixels, sizes, targets.to(device))
