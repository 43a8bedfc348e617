"""Li et al.'s confidence-guided dataset pruning (CGDP): base images that hide no novel object."""

from dataclasses import replace

import torch
from torch import Tensor

from minictl.data.labels import Labels
from minictl.models.geometry import likeliest
from minictl.models.losses import may_be_unlabelled
from minictl.progress import with_progress
from minictl.run import Run
from minictl.training.batches import plain_view
from minictl.training.detector_trainer import DetectorTrainer
from minictl.training.examples import Example, TrainingSet
from minictl.training.labelled import balanced_set
from minictl.training.request import Request

CHOICE = 10  # times as many images are ranked as will be needed


def suspicion(boxes: Tensor, scores: Tensor, labelled: Tensor, novel: Tensor) -> float:
    """An image's highest score of a (C,) `novel` class, off its (N, 4) labels."""
    free = may_be_unlabelled(likeliest(boxes, scores), labelled)
    return (scores * novel * free[:, None]).max().item()


def cleanest_first(run: Run, request: Request, base: TrainingSet, shots: Labels) -> TrainingSet:
    """Some images of each base class, ranked by the model, with imprinted rows for classes that it lacks."""
    wide = balanced_set(base, shots, request.seed, careful=True, labels_a_shot=CHOICE)
    trainer = DetectorTrainer(run, request, wide)
    model, novel = trainer.start.model.placed(trainer.device), torch.from_numpy(wide.novel).to(trainer.device)
    trainer.imprint_new_classes()

    def of(example: Example) -> float:
        pixels, sizes, labelled = plain_view(
            example.image, example.boxes, wide, trainer.plan.scale, trainer.device
        )
        boxes, scores = model.score(pixels, sizes)
        return suspicion(boxes[0], scores[0], labelled, novel)

    drawn = {example.image for example in wide.examples if not example.unlabelled.any()}
    examples = [example for example in base.examples if example.image in drawn]
    ranked = sorted(
        zip(map(of, with_progress(examples, "Ranking", len(drawn))), range(len(examples)), strict=True)
    )
    return replace(base, examples=[examples[place] for _, place in ranked])
