"""What every rank does in a training: planning its stages, and going through them from the checkpoint."""

import time
from dataclasses import replace
from functools import cached_property
from logging import getLogger
from pathlib import Path

import torch
from tqdm import tqdm

from minictl import ranks
from minictl.errors import MinictlError
from minictl.hashing import fingerprint
from minictl.models.device import choose_device
from minictl.models.faster_rcnn import FasterRCNN
from minictl.run import Run
from minictl.training.batches import batches, first_views
from minictl.training.box_sizes import fit_box_sizes
from minictl.training.departures import announce_training
from minictl.training.examples import TrainingSet
from minictl.training.loop import WINDOW, Stage, train
from minictl.training.planning import describe, images_per_pass, plan_and_start
from minictl.training.presets import layers_that_learn
from minictl.training.request import Request
from minictl.training.state import State
from minictl.training.steps import DetectorStep

log = getLogger(__name__)

SIZINGS = 10  # how often the online stage measures its boxes against the shots


class Trainer:
    def __init__(self, run: Run, request: Request, data: TrainingSet) -> None:
        self.run, self.request, self.data = run, request, data
        self.device = choose_device(request.device)
        self.preset = request.preset or ("cpu" if self.device.type == "cpu" else "gpu")
        self.plan, self.start = plan_and_start(self.preset, request, data)
        self.per_pass = request.images_per_pass or images_per_pass(self.plan, self.device)
        self.layers = request.layers or layers_that_learn(self.preset, request.model)
        # Online and offline runs differ only after the warm-up, and so share its checkpoint.
        self.shared_key = fingerprint(self.plan, self.start.digest, data.key)
        switches = [value for value in (request.mingle, self.layers) if value not in ("both", "all")]
        self.key = fingerprint(self.shared_key, request.mode, *switches)
        self.logs = run.logs / f"{request.mode.lower().replace(' ', '-')}-{self.key[:8]}"

    def __reduce__(self) -> tuple[type["Trainer"], tuple[Run, Request, TrainingSet]]:
        """Another rank builds its own networks."""
        return Trainer, (self.run, self.request, self.data)

    def set_up(self) -> None:
        """Put the student and the teacher on the device. Every rank must call it."""
        ranks.refuse_unseen(self.run.folder)
        model = self.start.model.placed(self.device).learning_only(self.layers)
        if self.plan.additions and not self.request.init:
            model.fit_new_pyramid(first_views(self.data, self.plan, self.device))
        self.state = State(model, self.plan)

    def train(self) -> str | None:
        """Afterwards `teacher` is the model: after a collapse the last good one, and this says why."""
        self.set_up()
        if self._restore_latest():
            log.info(f"Going on from step {self.state.step:,}.")
        log.info(describe(self.preset, self.request.mode, self.plan, self.start, self.device, self.per_pass))
        if self.request.by_the_paper and ranks.leads():
            announce_training(self.request, self.data, self.plan, self.layers)
        trouble = None
        try:
            self._forecast()
            for network in (self.start.model, self.teacher):
                network.compile_if_long(
                    (self.plan.iterations - self.state.step) * self.plan.batch // ranks.count()
                )
            for stage in (stage for stage in self.stages if stage.end > self.state.step):
                stream = batches(self.data, self.plan, self.state.step, self.per_pass, self.device)
                if trouble := train(self.state, stage, stream, self.plan, self.logs):
                    self.state.history = []
                    self._restore_latest()
                    break
        except torch.OutOfMemoryError:
            cure = f"--images-per-pass {self.per_pass // 2}" if self.per_pass > 1 else "a smaller --scale"
            raise MinictlError(
                f"{self.device} ran out of memory with {self.per_pass} image(s) a pass. Try {cure}."
            ) from None
        self._fit_sizes()
        return trouble

    @property
    def teacher(self) -> FasterRCNN:
        assert isinstance(self.state.teacher, FasterRCNN)
        return self.state.teacher

    @cached_property
    def stages(self) -> list[Stage]:
        def step(teacher: FasterRCNN | None) -> DetectorStep:
            novel = torch.from_numpy(self.data.novel).to(self.device)
            return DetectorStep(self.state.sharing.student, teacher, novel, self.plan, self.request.mingle)

        def now_and_then_fit_sizes(number: int) -> None:
            if (number - warm_up) % max(WINDOW, (self.plan.iterations - warm_up) // SIZINGS) == 0:
                self._fit_sizes()

        warm_up, mode = self.plan.warm_up_steps, self.request.mode
        new_heads = warm_up > 0 or self.request.model != "retrained"
        first = Stage("Warm-up", step(None), warm_up, self._checkpoint("warm-up", self.shared_key), new_heads)
        last = replace(
            first, name=mode[0].upper() + mode[1:], end=self.plan.iterations, checkpoint=self.checkpoint
        )
        if mode == "online":
            last = replace(last, step=step(self.teacher), before_step=now_and_then_fit_sizes)
        return [first, last]

    @property
    def checkpoint(self) -> Path:
        return self._checkpoint("last", self.key)

    def _checkpoint(self, name: str, key: str) -> Path:
        return self.run.checkpoints / f"{name}-{key}.safetensors"

    def _restore_latest(self) -> bool:
        return any(self.state.restore(stage.checkpoint) for stage in reversed(self.stages))

    def _fit_sizes(self) -> None:
        if self.plan.additions:
            fit_box_sizes(self.teacher, self.start.model, self.data, self.plan.scale)

    def _forecast(self) -> None:
        """Time a pass of each kind, which changes no weight. The first of all pays for the set-up."""
        batch = next(batches(self.data, self.plan, 0, self.per_pass, self.device))[0]
        seconds, done, passes = 0.0, self.state.step, self.plan.batch / ranks.count() / len(batch.pixels)
        for index, stage in enumerate(stage for stage in self.stages if stage.end > done):
            for _ in range(1 if index else 2):
                began = time.monotonic()
                torch.stack(list(stage.step(batch)[0].values())).sum().backward()
                self.state.is_finite()  # waits for a GPU
                self.state.optimiser.zero_grad()
            seconds += (time.monotonic() - began) * passes * (stage.end - done)
            done = stage.end
        log.info(
            f"Expected time: about {tqdm.format_interval(seconds)}. "
            "Stop at any time: the same command goes on from its last checkpoint."
        )
