"""Every hyper-parameter of training, and the presets that choose them."""

import math
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from minictl.models.architecture import Architecture, Backbone, Scale
from minictl.run import ModelName
from minictl.training.examples import TrainingSet
from minictl.training.request import Layers, Preset

type Method = Literal["AdamW", "Muon", "SGD"]


class Plan(Struct, frozen=True):
    architecture: Architecture
    scale: Scale
    zoom: tuple[float, float]  # the range of a training view's size, over the working scale
    crop: int | None  # the side of the square that is cut from it
    batch: int
    iterations: int
    optimiser: Method
    learning_rate: float
    weight_decay: float
    ramp: int  # steps in which the learning rate rises from 0
    drops: tuple[float, ...]  # shares of the run at which it falls tenfold; with none it follows a cosine
    warm_up: float  # the share of the run before the teacher mines, unless --init knows the novel classes
    ema: float
    delta: float  # Eq. 6 and 7
    additions: bool  # ignore regions, partly labelled images and repeat factors, which the paper lacks
    vary_colour: bool  # whether the strong view may change hues
    backbone_share: float = 1  # of the learning rate, for the pretrained layers
    seed: int = 0

    @property
    def warm_up_steps(self) -> int:
        return round(self.warm_up * self.iterations)

    @property
    def whole_images(self) -> bool:
        """Whether most views are as their images are shaped, and not square."""
        return (self.crop or self.scale.long) > 1.25 * self.scale.short

    def rate(self, step: int) -> float:
        done = step / self.iterations
        cosine = (1 + math.cos(math.pi * done)) / 2
        decay = 0.1 ** sum(done >= drop for drop in self.drops) if self.drops else 0.05 + 0.95 * cosine
        return self.learning_rate * min(1, (step + 1) / self.ramp) * decay


PAPER_VOC = Plan(
    Architecture(classifier="cosine"), Scale(800, 1333), zoom=(0.6, 1), crop=None, batch=16,
    iterations=18_000, optimiser="SGD", learning_rate=0.02, weight_decay=1e-4, ramp=500,
    drops=(12 / 18, 16 / 18), warm_up=1 / 9, ema=0.999, delta=0.7, additions=False, vary_colour=True,
)  # fmt: skip
PAPER_COCO = replace(PAPER_VOC, iterations=160_000, drops=(110 / 160, 145 / 160), ema=0.9996, delta=0.8)
PAPER_TUNING: dict[tuple[bool, ModelName], dict[int, int]] = {  # steps by shots, on VOC and on COCO
    (True, "fewshot"): {1: 4000, 2: 8000, 3: 12_000, 5: 20_000, 10: 40_000},
    (True, "final"): {1: 4000, 2: 8000, 3: 8000, 5: 8000, 10: 12_000},
    (False, "fewshot"): {10: 160_000, 30: 240_000},
    (False, "final"): {10: 4000, 30: 8000},
}


class _Budget(Struct, frozen=True):
    """What a kind of device can afford."""

    architecture: Architecture
    short: tuple[int, int]  # the range of the working scale
    small_object: int  # the side that small objects should have at that scale
    crop: int
    batch: int  # of such crops
    iterations: tuple[int, int]
    optimiser: Method
    learning_rate: float


NARROW = Architecture(
    "resnet18",
    channels=64,
    head_width=256,
    smallest_anchor=16,
    anchor_iou=0.5,
    samples=1,
    proposals=150,
    regions=128,
)
_WIDE = Architecture(smallest_anchor=16, anchor_iou=0.5)
_BUDGETS = {
    "cpu": _Budget(NARROW, (224, 352), 24, 192, 8, (300, 1400), "Muon", 8e-4),
    "gpu": _Budget(_WIDE, (480, 1024), 40, 512, 16, (600, 30_000), "AdamW", 1.5e-4),
}
EPOCHS, TUNING_EPOCHS = 30, 60
TUNING_RATES: dict[ModelName, float] = {"fewshot": 3e-3, "final": 3e-4}
CORRECTION_EPOCHS, CORRECTION_STEPS = 3, (200, 30_000)
CROP_SIDES: dict[Backbone, int] = {"resnet18": 96, "resnet50": 224, "resnet101": 224}


def make_plan(preset: Preset, model: ModelName, data: TrainingSet, short: int | None = None) -> Plan:
    """The paper's presets are fixed. Ours fit the schedule to the images, and the scale to their boxes."""
    if preset not in _BUDGETS:
        plan = _paper_plan(preset == "paper-voc", model, data)
        return replace(plan, scale=Scale(short, short * 5 // 3)) if short else plan
    plan = _fitted_plan(_BUDGETS[preset], data, short)
    if model == "retrained":
        return plan
    if model == "base":
        return replace(plan, warm_up=0)
    steps = int(np.clip(round(TUNING_EPOCHS * len(data.examples) / plan.batch, -2), 100, plan.iterations))
    return replace(plan, warm_up=0, iterations=steps, optimiser="AdamW", learning_rate=TUNING_RATES[model])


def correction_plan(architecture: Architecture, scale: Scale, images: int, steps: int | None) -> Plan:
    """For the correction network of such a detector. Its warm-up is the stage of the base classes."""
    batch = 8
    steps = steps or int(np.clip(round(CORRECTION_EPOCHS * images / batch, -2), *CORRECTION_STEPS))
    return Plan(
        architecture, scale, zoom=(0.8, 1.25), crop=None, batch=batch, iterations=steps, optimiser="AdamW",
        learning_rate=5e-4, weight_decay=0.05, ramp=1 + steps // 20, drops=(), warm_up=0.75, ema=0.97,
        delta=0, additions=True, vary_colour=False,
    )  # fmt: skip


def layers_that_learn(preset: Preset, model: ModelName) -> Layers:
    if model in ("base", "retrained"):
        return "all"
    return "head" if (preset, model) == ("paper-coco", "final") else "outputs"


def _paper_plan(voc: bool, model: ModelName, data: TrainingSet) -> Plan:
    """MINI's Appendix F, and TFA's settings for the stages before it. Only retraining averages weights."""
    plan = PAPER_VOC if voc else PAPER_COCO
    if model == "retrained":
        return plan
    plan = replace(plan, warm_up=0, ema=0)
    if model == "base":
        plan = replace(plan, architecture=Architecture(iou_branch=False))
        return plan if voc else replace(plan, iterations=110_000, drops=(85 / 110, 100 / 110))
    by_shots, shots = PAPER_TUNING[voc, model], data.counts[data.novel].max()
    return replace(
        plan, architecture=replace(plan.architecture, iou_branch=model == "final"), learning_rate=0.001,
        ramp=1, iterations=by_shots[min(by_shots, key=lambda count: abs(count - shots))], drops=(0.9,),
    )  # fmt: skip


def _fitted_plan(budget: _Budget, data: TrainingSet, short: int | None) -> Plan:
    objects = [example.objects for example in data.examples]
    # In units of the short side of each box's image.
    sides = np.concatenate(
        [
            (o.xyxy[:, 2:] - o.xyxy[:, :2]) / min(e.image.size)
            for o, e in zip(objects, data.examples, strict=True)
        ]
    )
    labels = np.concatenate([boxes.labels for boxes in objects])
    novel = [label for label in np.unique(labels) if data.novel[label]] or np.unique(labels)
    small = min(np.quantile(np.sqrt(sides[labels == label].prod(axis=1)), 0.2) for label in novel)
    large = max(np.quantile(sides[labels == label].max(axis=1), 0.8) for label in novel)

    # Whatever it costs, objects keep half of their ideal size, or else all the pixels that they have.
    least = min(budget.small_object / 2 / small, max(min(e.image.size) for e in data.examples))
    short = short or _rounded(max(least, np.clip(budget.small_object / small, *budget.short)))
    scale = Scale(short, _rounded(1.6 * short))
    crop = _rounded(min(max(1.25 * large * short, budget.crop), scale.long))
    batch = max(budget.batch // 3, round(budget.batch * min(1, budget.crop / crop) ** 2))
    iterations = int(np.clip(round(EPOCHS * len(data.examples) / batch, -2), *budget.iterations))
    return Plan(
        budget.architecture, scale, zoom=(0.7, 1.4), crop=crop, batch=batch, iterations=iterations,
        optimiser=budget.optimiser, learning_rate=budget.learning_rate, weight_decay=0.05, ramp=60,
        drops=(), warm_up=0.5, ema=0.99, delta=0.5, additions=True, vary_colour=False,
    )  # fmt: skip


def _rounded(pixels: float) -> int:
    return 32 * round(pixels / 32)
