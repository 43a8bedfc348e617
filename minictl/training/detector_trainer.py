"""Training the Faster R-CNN: a warm-up on the offline boxes, and then the stage that was asked for."""

from dataclasses import replace
from functools import cached_property
from logging import getLogger

import torch

from minictl import ranks
from minictl.data.dataset import places
from minictl.hashing import fingerprint
from minictl.models.faster_rcnn import FasterRCNN
from minictl.run import Run
from minictl.training.album import Album
from minictl.training.batches import first_views
from minictl.training.box_sizes import fit_box_sizes
from minictl.training.departures import announce_training
from minictl.training.examples import TrainingSet
from minictl.training.imprinting import imprint_shots
from minictl.training.loop import WINDOW, Stage
from minictl.training.planning import describe, images_per_pass, plan_and_start
from minictl.training.presets import layers_that_learn
from minictl.training.request import Request
from minictl.training.state import State
from minictl.training.steps import DetectorStep
from minictl.training.trainer import Trainer

log = getLogger(__name__)

SIZINGS = 10  # how often the online stage measures its boxes against the shots


class DetectorTrainer(Trainer):
    def __init__(self, run: Run, request: Request, data: TrainingSet) -> None:
        super().__init__(run, request, data)
        self.preset = request.preset or ("cpu" if self.device.type == "cpu" else "gpu")
        self.plan, self.start = plan_and_start(self.preset, request, data)
        self.per_pass = request.images_per_pass or images_per_pass(self.plan, self.device)
        self.layers = request.layers or layers_that_learn(self.preset, request.model)
        # Online and offline runs differ only after the warm-up, and so share its checkpoint.
        self.shared_key = fingerprint(self.plan, self.start.digest, data.key)
        switches = [value for value in (request.mingle, self.layers) if value not in ("both", "all")]
        self.key = fingerprint(self.shared_key, request.mode, *switches, *["imprinted"] * request.imprint)
        self.logs = run.logs / f"{request.mode.lower().replace(' ', '-')}-{self.key[:8]}"

    def set_up(self) -> None:
        model = self.start.model.placed(self.device).learning_only(self.layers)
        if self.plan.additions and not self.request.init:
            model.fit_new_pyramid(first_views(self.data, self.plan, self.device))
        if self.request.imprint:
            self.imprint_new_classes()
        pastes = self.plan.additions and self.request.mode == "online"
        crop = self.plan.crop or self.plan.scale.short
        album = Album(len(self.data.classes), crop).to(self.device) if pastes else None
        self.state = State(model, model.backbone.body, self.plan, model.output_layers, album)

    def imprint_new_classes(self) -> None:
        model, card = self.start.model, self.start.card
        if card and -1 in places(self.data.classes, card.classes):
            classifier = model.roi_heads.box_predictor.cls_score
            imprint_shots(classifier, model.describe, model, self.data, self.plan.scale)

    def announce(self) -> None:
        log.info(describe(self.preset, self.request.mode, self.plan, self.start, self.device, self.per_pass))
        if self.request.by_the_paper and ranks.leads():
            announce_training(self.request, self.data, self.plan, self.layers)

    def train(self) -> str | None:
        trouble = super().train()
        self._fit_sizes()
        return trouble

    @property
    def teacher(self) -> FasterRCNN:
        assert isinstance(self.state.teacher, FasterRCNN)
        return self.state.teacher

    @cached_property
    def stages(self) -> list[Stage]:
        def step(teacher: FasterRCNN | None) -> DetectorStep:
            novel, state = torch.from_numpy(self.data.novel).to(self.device), self.state
            return DetectorStep(
                state.sharing.student, teacher, novel, self.plan, self.request.mingle, state.album
            )

        def now_and_then_fit_sizes(number: int) -> None:
            if (number - warm_up) % max(WINDOW, (self.plan.iterations - warm_up) // SIZINGS) == 0:
                self._fit_sizes()

        warm_up, mode = self.plan.warm_up_steps, self.request.mode
        new_heads = warm_up > 0 or self.request.model != "retrained"
        first = Stage("Warm-up", self.data, step(None), warm_up, self.shared_checkpoint, new_heads)
        last = replace(
            first, name=mode[0].upper() + mode[1:], end=self.plan.iterations, checkpoint=self.checkpoint
        )
        if mode == "online":
            last = replace(last, step=step(self.teacher), before_step=now_and_then_fit_sizes)
        return [first, last]

    def _fit_sizes(self) -> None:
        if self.plan.additions:
            fit_box_sizes(self.teacher, self.start.model, self.data, self.plan.scale)
