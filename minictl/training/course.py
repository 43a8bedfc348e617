"""One training from start to end: have every rank train, then save the model and what is known of it."""

import time
from collections.abc import Callable
from logging import getLogger
from pathlib import Path
from typing import cast

import msgspec
import numpy as np
import torch
from msgspec.structs import replace

from minictl import ranks
from minictl.atomic import replacing, write_bytes
from minictl.errors import MinictlError
from minictl.model_card import Card, read_card
from minictl.model_file import Model, load_model
from minictl.models.architecture import Correction
from minictl.models.correction import CorrectionNetwork
from minictl.models.sources import Source
from minictl.run import Run, encode_record
from minictl.training.correction_trainer import CorrectionTrainer
from minictl.training.detector_trainer import DetectorTrainer
from minictl.training.examples import TrainingSet
from minictl.training.request import Request
from minictl.training.summary import ClassBoxes, Training, TrainingSummary, read_training, write_training

log = getLogger(__name__)


def make_model(
    run: Run,
    request: Request,
    data: TrainingSet,
    mined_with: str = "",
    report: Callable[[], object] | None = None,
) -> TrainingSummary:
    """`report` writes the run's report anew, for a training that it shows."""
    began, trainer, file = time.monotonic(), DetectorTrainer(run, request, data), run.model(request.model)
    if trainer.start.card and trainer.start.card.correction and not request.refine:
        log.info(
            f"The correction network of {request.init} is left out. `finetune --refine` trains a new one."
        )
    training, trouble = read_training(run, request.model), None
    if training and training.key == trainer.key and file.exists():
        log.info(f"{file} has had this very training already.")
    else:
        trouble = ranks.everywhere(trainer.train)[0]
        cure = "Try a lower --learning-rate" + (", or --offline." if request.mode == "online" else ".")
        if trouble and not trainer.state.step:
            raise MinictlError(f"{trouble} No model had been reached, and none was changed. {cure}")
        key = f"{trainer.key}-stopped" if trouble else trainer.key
        with replacing(file) as (draft,):
            draft.write_bytes(Model(_card(trainer, key), trainer.teacher).to_bytes())
            run.set_model_aside(file, unless_same_as=draft)
        summary = _summary(trainer, time.monotonic() - began, str(run.report) if report else None)
        training = Training(
            key, mined_with, summary, msgspec.to_builtins(trainer.plan), trainer.state.history
        )
        write_training(run, training, request.model)
    write_bytes(run.record_file, encode_record(replace(run.record(), latest_model=request.model)))
    if report:
        report()
    if trouble:
        raise MinictlError(
            f"{trouble} The last good model, of step {trainer.state.step:,}, is {file}. {cure}"
        )
    trainer.checkpoint.unlink(missing_ok=True)  # a warm-up's stays, for the other mode
    return training.summary


def add_correction(run: Run, request: Request, data: TrainingSet) -> str:
    """Give the model that was just made the correction network asked for. Gives that one's backbone."""
    trainer = CorrectionTrainer(run, request, data)
    if read_card(trainer.file).correction != trainer.correction:
        if trouble := ranks.everywhere(trainer.train)[0]:
            raise MinictlError(f"{trouble} {trainer.file} did not get this correction network.")
        _set_correction(run, trainer.file, trainer.correction, cast(CorrectionNetwork, trainer.state.teacher))
    trainer.checkpoint.unlink(missing_ok=True)
    return trainer.correction.backbone


def drop_correction(run: Run, file: Path) -> None:
    if read_card(file).correction:
        _set_correction(run, file, None, None)


def _set_correction(
    run: Run, file: Path, correction: Correction | None, network: CorrectionNetwork | None
) -> None:
    old = load_model(file)
    with replacing(file) as (draft,):
        draft.write_bytes(Model(replace(old.card, correction=correction), old.detector, network).to_bytes())
        if old.correction:
            run.set_model_aside(file, unless_same_as=draft)


def _card(trainer: DetectorTrainer, key: str) -> Card:
    data, earlier = trainer.data, trainer.start.card
    return Card(
        key,
        trainer.plan.architecture,
        trainer.plan.scale,
        data.intensities,
        list(data.classes),
        [category.name for category, novel in zip(data.classes, data.novel, strict=True) if novel],
        sorted(
            {example.image.digest for example in data.examples}.union(earlier.learnt_from if earlier else ())
        ),
        data.given,
    )


def _summary(trainer: DetectorTrainer, seconds: float, report: str | None) -> TrainingSummary:
    data, request, last = trainer.data, trainer.request, trainer.state.history[-1]
    labels = np.concatenate([example.boxes.labels for example in data.examples])
    sources = np.concatenate([example.sources for example in data.examples])
    kinds = (
        sources == Source.LABEL,
        sources == Source.OFFLINE,
        (sources > Source.OFFLINE) & (sources < Source.WEAK),
    )
    counts = zip(
        *(np.bincount(labels[kind], minlength=len(data.classes)).tolist() for kind in kinds), strict=True
    )
    return TrainingSummary(
        mode=request.mode,
        preset=trainer.preset,
        backbone=trainer.plan.architecture.backbone,
        images=len(data.examples),
        iterations=last.step,
        classes=[
            ClassBoxes(category.name, novel, *own)
            for category, novel, own in zip(data.classes, data.novel.tolist(), counts, strict=True)
        ],
        loss=last.loss,
        online_share=last.online_share if request.mode == "online" else None,
        seconds=round(seconds, 1),
        peak_gpu_gb=torch.cuda.max_memory_allocated(trainer.device) / 1e9
        if trainer.device.type == "cuda"
        else None,
        model_file=str(trainer.run.model(request.model)),
        logs=str(trainer.logs),
        report=report,
    )
