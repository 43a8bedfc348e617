"""Training the correction network: on the base classes, and then, imprinted, with the novel ones."""

from dataclasses import replace
from functools import cached_property
from logging import getLogger
from pathlib import Path

import torch
from msgspec import structs

from minictl import ranks
from minictl.data.dataset import places
from minictl.hashing import fingerprint
from minictl.model_card import read_card
from minictl.model_file import load_model
from minictl.models.architecture import Correction
from minictl.models.correction import CorrectionNetwork
from minictl.run import Run
from minictl.training.correction_step import CorrectionStep
from minictl.training.examples import TrainingSet
from minictl.training.imprinting import imprint_shots
from minictl.training.loop import Stage
from minictl.training.planning import backbone_share, images_per_pass
from minictl.training.presets import CROP_SIDES, correction_plan
from minictl.training.request import Request
from minictl.training.start import imagenet_resnet
from minictl.training.state import State
from minictl.training.trainer import Trainer

log = getLogger(__name__)


class CorrectionTrainer(Trainer):
    """For the run's `request.model`. `data` is all the base images, and the shots."""

    def __init__(self, run: Run, request: Request, data: TrainingSet) -> None:
        super().__init__(run, request, data)
        self.file = run.model(request.model)
        card = read_card(self.file)
        # The base stage learns from the base detector's mistakes, and so serves every later model of the run.
        base = run.model("base")
        self.first_file = base if base.exists() and -1 not in self._places(base) else self.file

        small = card.architecture.backbone == "resnet18"
        resnet = imagenet_resnet("resnet18" if small else "resnet50", request.backbone_weights, asked=False)
        self.correction = Correction("", resnet.backbone, CROP_SIDES[resnet.backbone], request.cgnl)
        torch.manual_seed(request.seed)
        self.network = CorrectionNetwork(self.correction, len(data.classes))
        resnet.load_into(self.network.body)

        first = read_card(self.first_file)
        plan = correction_plan(first.architecture, card.scale, len(data.examples), request.refine_iterations)
        self.plan = structs.replace(plan, seed=request.seed, backbone_share=backbone_share(self.network.body))
        self.per_pass = request.images_per_pass or images_per_pass(self.plan, self.device)
        labelled = (example for example in data.examples if not example.unlabelled.all())
        self.base = replace(data, examples=[replace(e, unlabelled=data.novel & False) for e in labelled])
        self.shared_key = fingerprint(self.plan, self.correction, resnet.digest, first.key, self.base.key)
        self.key = fingerprint(self.shared_key, card.key, data.key, request.distractors)
        self.correction = structs.replace(self.correction, key=self.key)
        self.logs = run.logs / f"correction-{self.key[:8]}"

    def set_up(self) -> None:
        self.state = State(self.network.placed(self.device), self.network.body, self.plan)

    def announce(self) -> None:
        ours, plan = self.correction, self.plan
        log.info(
            f"Correction network: {ours.backbone}{' with CGNL' * ours.cgnl}, on crops of {ours.side} px.\n"
            f"{plan.iterations:,} steps of {plan.batch} images, the first {plan.warm_up_steps:,} on the base "
            "classes alone."
        )

    @cached_property
    def stages(self) -> list[Stage]:
        first, last = self._step(self.first_file, self.base), self._step(self.file, self.data)

        def imprint_at_first(number: int) -> None:
            if number == self.plan.warm_up_steps:
                network = self.network
                imprint_shots(network.classifier, network.describe, last.detector, self.data, self.plan.scale)
                network.classifier.weight.data.copy_(ranks.from_leader(network.classifier.weight.data.cpu()))
                self.state.teacher.load_state_dict(network.state_dict())

        return [
            Stage("Base classes", self.base, first, self.plan.warm_up_steps, self.shared_checkpoint, True),
            Stage(
                "All classes", self.data, last, self.plan.iterations, self.checkpoint, True, imprint_at_first
            ),
        ]

    def _step(self, detector: Path, data: TrainingSet) -> CorrectionStep:
        return CorrectionStep(
            self.state.sharing.student,
            load_model(detector).detector.placed(self.device),
            torch.tensor(self._places(detector), device=self.device) + 1,
            torch.tensor([True, *(data.counts > 0).tolist()], device=self.device),
            self.request.distractors != "anywhere",
            self.plan,
        )

    def _places(self, detector: Path) -> list[int]:
        return list(places(read_card(detector).classes, self.data.classes))
