"""One retraining, from the plan to the saved model."""

import time
from dataclasses import replace
from logging import getLogger
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np
import torch
from tqdm import tqdm

from minictl.atomic import replacing
from minictl.errors import MinictlError
from minictl.hashing import fingerprint
from minictl.mining.publishing import publish
from minictl.mining.selection import Selection
from minictl.model_card import Card
from minictl.model_file import model_bytes
from minictl.models.device import choose_device
from minictl.models.faster_rcnn import FasterRCNN
from minictl.models.sources import Source
from minictl.run import Record, Run
from minictl.training.batches import batches, first_views
from minictl.training.box_sizes import fit_box_sizes
from minictl.training.examples import TrainingSet
from minictl.training.loop import WINDOW, CollapseError, Stage, train
from minictl.training.planning import describe, images_per_pass, plan_and_start
from minictl.training.state import State
from minictl.training.steps import RetrainingStep
from minictl.training.summary import ClassBoxes, Training, TrainingSummary, read_training, write_training

if TYPE_CHECKING:
    from minictl.training.retraining import Request

log = getLogger(__name__)

SIZINGS = 10  # how often the online stage measures its boxes against the shots


class Trainer:
    def __init__(self, run: Run, request: "Request", data: TrainingSet) -> None:
        self.began = time.monotonic()
        self.folder, self.request, self.data = run, request, data
        self.device = choose_device(request.device)
        self.preset = request.preset or ("cpu" if self.device.type == "cpu" else "gpu")
        self.plan, self.start = plan_and_start(self.preset, request, data)
        self.per_pass = request.images_per_pass or images_per_pass(self.plan, self.device)
        model = self.start.model.placed(self.device)
        if self.plan.additions and not request.init:
            model.fit_new_pyramid(first_views(data, self.plan, self.device))
        self.state = State(model, self.plan)
        # Online and offline runs differ only after the warm-up, and so share its checkpoint.
        self.shared_key = fingerprint(self.plan, self.start.digest, data.key)
        self.key = fingerprint(self.shared_key, request.mode)
        self.logs = run.logs / f"{request.mode.replace(' ', '-')}-{self.key[:8]}"

    def run(self, record: Record, selection: Selection) -> TrainingSummary:
        last = read_training(self.folder)
        if last and last.key == self.key and self.folder.retrained.exists():
            log.info(f"{self.folder.retrained} has had this very training already.")
            publish(self.folder, record, selection)
            return last.summary

        stages = self._stages()
        if self._restore_latest(stages):
            log.info(f"Going on from step {self.state.step:,}.")
        log.info(describe(self.preset, self.request.mode, self.plan, self.start, self.device, self.per_pass))
        try:
            self._forecast(stages)
            for stage in (stage for stage in stages if stage.end > self.state.step):
                stream = batches(self.data, self.plan, self.state.step, self.per_pass, self.device)
                train(self.state, stage, stream, self.plan, self.logs)
        except torch.OutOfMemoryError:
            cure = f"--images-per-pass {self.per_pass // 2}" if self.per_pass > 1 else "a smaller --scale"
            raise MinictlError(
                f"{self.device} ran out of memory with {self.per_pass} image(s) a pass. Try {cure}."
            ) from None
        except CollapseError as error:
            kept = "No model had been reached, and none was changed."
            if self._restore_latest(stages):
                self._save(record, selection, f"{self.key}-stopped")
                kept = f"The last good model, of step {self.state.step:,}, is {self.folder.retrained}."
            raise MinictlError(f"{error} {kept} Try a lower --learning-rate, or --offline.") from None

        summary = self._save(record, selection, self.key)
        stages[-1].checkpoint.unlink(missing_ok=True)  # the warm-up's stays, for the other mode
        return summary

    def _stages(self) -> list[Stage]:
        novel, warm_up = torch.from_numpy(self.data.novel).to(self.device), self.plan.warm_up_steps
        offline = RetrainingStep(self.start.model, None, novel, self.plan)
        first = Stage("Warm-up", offline, warm_up, self._checkpoint("warm-up", self.shared_key), warm_up > 0)
        last = replace(
            first,
            name=self.request.mode.capitalize(),
            end=self.plan.iterations,
            checkpoint=self._checkpoint("last", self.key),
        )
        if self.request.mode != "online":
            return [first, last]

        def now_and_then_fit_sizes(number: int) -> None:
            if (number - warm_up) % max(WINDOW, (self.plan.iterations - warm_up) // SIZINGS) == 0:
                self._fit_sizes()

        online = replace(offline, teacher=self.teacher)
        return [first, replace(last, step=online, before_step=now_and_then_fit_sizes)]

    @property
    def teacher(self) -> FasterRCNN:
        assert isinstance(self.state.teacher, FasterRCNN)
        return self.state.teacher

    def _fit_sizes(self) -> None:
        if self.plan.additions:
            fit_box_sizes(self.teacher, self.start.model, self.data, self.plan.scale)

    def _restore_latest(self, stages: list[Stage]) -> bool:
        return any(self.state.restore(stage.checkpoint) for stage in reversed(stages))

    def _checkpoint(self, name: str, key: str) -> Path:
        return self.folder.checkpoints / f"{name}-{key}.safetensors"

    def _forecast(self, stages: list[Stage]) -> None:
        """Time a pass of each kind, which changes no weight. The first of all pays for the set-up."""
        batch = next(batches(self.data, self.plan, 0, self.per_pass, self.device))[0]
        seconds, done = 0.0, self.state.step
        for index, stage in enumerate(stage for stage in stages if stage.end > done):
            for _ in range(1 if index else 2):
                began = time.monotonic()
                torch.stack(list(stage.step(batch)[0].values())).sum().backward()
                self.state.is_finite()  # waits for a GPU
                self.state.optimiser.zero_grad()
            seconds += (time.monotonic() - began) * self.plan.batch / len(batch.pixels) * (stage.end - done)
            done = stage.end
        log.info(
            f"Expected time: about {tqdm.format_interval(seconds)}. "
            "Stop at any time: the same command goes on from its last checkpoint."
        )

    def _save(self, record: Record, selection: Selection, key: str) -> TrainingSummary:
        data, history = self.data, self.state.history
        card = Card(
            key,
            self.plan.architecture,
            self.plan.scale,
            data.intensities,
            list(data.classes),
            [category.name for category, novel in zip(data.classes, data.novel, strict=True) if novel],
            sorted(
                {e.image.digest for e in data.examples}.union(
                    self.start.card.learnt_from if self.start.card else ()
                )
            ),
            data.given,
        )
        self._fit_sizes()
        with replacing(self.folder.retrained) as (draft,):
            draft.write_bytes(model_bytes(self.teacher, card))
            self.folder.set_model_aside(unless_same_as=draft)
        summary = self._summary()
        training = Training(key, selection.key, summary, msgspec.to_builtins(self.plan), history)
        write_training(self.folder, training)
        publish(self.folder, record, selection)
        return summary

    def _summary(self) -> TrainingSummary:
        labels = np.concatenate([example.boxes.labels for example in self.data.examples])
        sources = np.concatenate([example.sources for example in self.data.examples])
        kinds = (
            sources == Source.LABEL,
            sources == Source.OFFLINE,
            (sources > Source.OFFLINE) & (sources < Source.WEAK),
        )
        last = self.state.history[-1]
        return TrainingSummary(
            mode=self.request.mode,
            preset=self.preset,
            backbone=self.plan.architecture.backbone,
            images=len(self.data.examples),
            iterations=last.step,
            classes=[
                ClassBoxes(
                    c.name,
                    bool(self.data.novel[label]),
                    *(int(np.sum(labels[kind] == label)) for kind in kinds),
                )
                for label, c in enumerate(self.data.classes)
            ],
            loss=last.loss,
            online_share=last.online_share if self.request.mode == "online" else None,
            seconds=round(time.monotonic() - self.began, 1),
            peak_gpu_gb=torch.cuda.max_memory_allocated(self.device) / 1e9
            if self.device.type == "cuda"
            else None,
            model_file=str(self.folder.retrained),
            logs=str(self.logs),
            report=str(self.folder.report),
        )
