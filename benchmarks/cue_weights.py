"""Fit the weights of the starter's second look, for mining/recipe.py, and show what each idea adds.

python benchmarks/cue_weights.py SETS --work WORK

It mines 120 images of each set's `pool/`, or its `test/` if it has none, with each draw of the shots. A set
is scored with weights that were fitted on the other sets.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot
from torchvision.ops import batched_nms

from errors import by_name
from minictl.data.boxes import Boxes
from minictl.data.folders import inspect_images, list_images
from minictl.data.labels import load_shots
from minictl.evaluation.coco_metrics import coco_ap
from minictl.mining.candidates import find_candidates, merged, resized
from minictl.mining.learning import learn
from minictl.mining.miner import Miner
from minictl.mining.recipe import CUE_WEIGHTS, RECIPE, Recipe
from minictl.mining.starter import StarterDetector
from minictl.mining.tiles import Pane, panes
from minictl.run import Run, Settings
from sets import DRAWS, command_line, find_sets, print_header, print_machine, print_row, shots_file

IMAGES = 120
L2 = 9e-3
ONE_SHOT_WEIGHT = 0.3
GROUPS = {
    "the cover of patches": ("cover", "log_cover", "cover_of_centre", "spill"),
    "sizes": ("too_small", "too_large"),
    "other proposals": ("support", "agreement", "best_in_view"),
    "likeness": ("like_neighbours", "like_finds", "like_examples"),
    "names": ("name",),
}


@dataclass(frozen=True)
class Seen:
    """One view's live pairs of a proposal and a class."""

    pane: Pane
    boxes: Tensor  # (N, 4)
    labels: Tensor  # (N,)
    cues: Tensor  # (N, K)


@dataclass(frozen=True)
class Trial:
    """One set, mined with one draw."""

    name: str
    draw: str
    stretch: Tensor
    images: list[tuple[Boxes, list[Seen]]]  # the truth, and the views
    recipe: Recipe = RECIPE

    def scored(self, weights: Tensor) -> np.ndarray:
        """AP50 and AP. The last weight is the bias."""
        found = []
        for _, views in self.images:
            own = [
                find_candidates(view.pane, view.boxes, self._scores(view, weights), self.recipe)
                for view in views
            ]
            found.append(resized(merged(own), self.stretch, views[0].pane.image.size) if own else Boxes.of())
        return (
            100 * coco_ap([truth for truth, _ in self.images], found, len(self.stretch)).mean(axis=0)[[1, 0]]
        )

    def survivors(self, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The cues, classes and best true IoU of the boxes that pass NMS."""
        rows = []
        for truth, views in self.images:
            for view in views:
                kept = batched_nms(view.boxes, view.cues @ weights[:-1], view.labels, RECIPE.nms_iou)
                kept = kept[view.pane.clearance(view.boxes[kept].numpy()) > RECIPE.seam_margin]
                boxes = Boxes.of(view.pane.to_pixels(view.boxes[kept].numpy()), view.labels[kept])
                boxes = resized(boxes, self.stretch, view.pane.image.size)
                overlaps = (boxes.iou(truth) * (boxes.labels[:, None] == truth.labels)).max(axis=1, initial=0)
                rows.append((view.cues[kept], view.labels[kept], torch.from_numpy(overlaps).float()))
        return tuple(map(torch.cat, zip(*rows, strict=True)))

    def _scores(self, view: Seen, weights: Tensor) -> Tensor:
        scores = ((view.cues @ weights[:-1] + weights[-1]) / RECIPE.temperature).sigmoid()
        return one_hot(view.labels, len(self.stretch)) * (scores * (scores >= RECIPE.least_score))[:, None]


def mined(folder: Path, draw: str, work: Path) -> Trial:
    part = "pool" if (folder / "pool").exists() else "test"
    images = inspect_images(list_images([folder / part])).shuffled(0)[:IMAGES]
    (work / folder.name).mkdir(parents=True, exist_ok=True)
    miner, shots = (
        Miner(Run(work / folder.name), Settings(), "cpu"),
        load_shots(shots_file(folder, draw, work), {}),
    )
    prototypes = learn(miner, shots, [], images, len(images))[1]
    detector, truth, rows = (
        StarterDetector(prototypes),
        by_name(folder / f"{part}.json", list(shots.classes)),
        [],
    )
    for image in images:
        rows.append((truth[image.name], []))
        for glance in map(detector.glance, miner.viewer.views(panes(image, miner.viewer.tile))):
            if len(glance.places):
                cues = prototypes.look.cues(glance, prototypes.head)
                places, labels = glance.scores.nonzero().T
                rows[-1][1].append(Seen(glance.view.pane, glance.boxes[places], labels, cues[places, labels]))
    return Trial(folder.name, draw, prototypes.look.stretch, rows)


def fitted(survivors: Sequence[tuple[Trial, Tensor, Tensor, Tensor]], unused: Sequence[str] = ()) -> Tensor:
    """A logistic regression in which every class counts alike. Its own bias is dropped."""
    columns, first = [], 0
    for trial, cues, labels, overlaps in survivors:
        classes, share = len(trial.stretch), ONE_SHOT_WEIGHT if trial.draw == "1" else 1
        hits = torch.bincount(labels[overlaps > 0.5], minlength=classes)
        right = ((overlaps - 0.42) / 0.2).clamp(0, 1)  # a box at the edge of being right is half right
        columns.append((cues, first + labels, right, share / classes / (hits[labels] + 15)))
        first += classes
    cues, groups, right, counts = map(torch.cat, zip(*columns, strict=True))
    centre, spread = cues.mean(dim=0), cues.std(dim=0)
    standard = (cues - centre) / spread * torch.tensor([name not in unused for name in CUE_WEIGHTS])
    weights, bias, own = (torch.zeros(size, requires_grad=True) for size in (len(centre), 1, first))
    optimiser = torch.optim.LBFGS([weights, bias, own], max_iter=80, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        optimiser.zero_grad()
        logits = standard @ weights + bias + 10 * own[groups]
        loss = binary_cross_entropy_with_logits(logits, right, counts / (counts @ right), reduction="sum")
        loss = loss + L2 / 2 * weights.square().sum() + 0.05 * own.square().sum()
        loss.backward()
        return loss

    optimiser.step(step)
    return torch.cat([weights / spread, bias - (centre / spread) @ weights]).detach()


def main() -> None:
    options = command_line(__doc__).parse_args()
    trials = [mined(folder, draw, options.work) for folder in find_sets(options) for draw in DRAWS]
    survivors = [(trial, *trial.survivors(torch.tensor([*CUE_WEIGHTS.values(), 0]))) for trial in trials]
    fives = [trial for trial in trials if trial.draw != "1"]

    def left_out(unused: Sequence[str]) -> dict[str, Tensor]:
        names = dict.fromkeys(trial.name for trial in trials)
        return {name: fitted([row for row in survivors if row[0].name != name], unused) for name in names}

    def row(name: str, weights: dict[str, Tensor], trials: Sequence[Trial] = fives) -> None:
        print_row(name, *np.mean([trial.scored(weights[trial.name]) for trial in trials], axis=0))

    print_header("5 shots, mean over sets and draws", "AP50", "AP")
    row("all", whole := left_out(()))
    untiled = [
        replace(trial, images=[(truth, [v for v in views if v.pane.whole]) for truth, views in trial.images])
        for trial in fives
    ]
    row("without the tiles' boxes", whole, untiled)
    row("without the correction of sizes", whole, [replace(t, stretch=t.stretch**0) for t in fives])
    row("without voting", whole, [replace(trial, recipe=Recipe(vote_power=0)) for trial in fives])
    row("without the second look", left_out([name for name in CUE_WEIGHTS if name != "score"]))
    for name, cues in GROUPS.items():
        row(f"without its cues of {name}", left_out(cues))
    weights = fitted(survivors)
    row("all, with weights fitted on every set", dict.fromkeys(whole, weights))
    print(
        "\n",
        {name: round(value, 2) for name, value in zip([*CUE_WEIGHTS, "bias"], weights.tolist(), strict=True)},
    )
    print_machine()


if __name__ == "__main__":
    main()
