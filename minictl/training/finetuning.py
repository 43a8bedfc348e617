"""The `finetune` function. torch is imported only once the input has passed its checks."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from minictl import defaults, ranks
from minictl.atomic import write_bytes
from minictl.data.labels import BoxFrame, load_shots
from minictl.errors import MinictlError, some
from minictl.mining.job import new_settings
from minictl.model_card import read_card
from minictl.models.architecture import Classifier
from minictl.run import ModelName, PathLike, Run, encode_record
from minictl.training.base_training import read_base_set
from minictl.training.labelled import balanced_set, full_set, shuffled
from minictl.training.request import Distractors, Layers, Preset, Request
from minictl.training.summary import TrainingSummary

# The model that a stage starts from, the command that makes that one, and the model that the stage makes.
STAGES: dict[str, tuple[ModelName, str, ModelName]] = {
    "tfa": ("base", "train", "fewshot"),
    "final": ("retrained", "retrain", "final"),
}


@ranks.led
def finetune(
    stage: Literal["tfa", "final"] = "tfa",
    *,
    shots: PathLike | None = None,
    images: PathLike | Sequence[PathLike] | None = None,
    annotations: PathLike | None = None,
    run: PathLike = defaults.RUN,
    init: PathLike | None = None,
    layers: Layers | None = None,
    refine: bool = False,
    imprint: bool | None = None,
    cgdp: bool | None = None,
    cgnl: bool = True,
    distractors: Distractors = "uom",
    refine_iterations: int | None = None,
    backbone_weights: PathLike | None = None,
    preset: Preset | None = None,
    iterations: int | None = None,
    classifier: Classifier | None = None,
    scale: int | None = None,
    batch: int | None = None,
    learning_rate: float | None = None,
    images_per_pass: int | None = None,
    box_frame: BoxFrame | None = None,
    device: str | None = None,
    seed: int | None = None,
) -> TrainingSummary:
    """Fine-tune a model on the shots, and on as many labels of each base class.

    The run remembers the shots, the images, the annotations and a paper preset. The options that are not
    listed here are `retrain`'s.

    Args:
        stage: "tfa" adds the shots' classes to the base model, and writes `fewshot.safetensors`. "final"
            corrects the retrained model, and writes `final.safetensors`.
        shots: A COCO file with a few example boxes of each novel class.
        images: The folder of the base images, or several.
        annotations: A COCO file with the labels of the base classes.
        init: A minictl model to start from, in place of the run's own.
        layers: What learns: the "outputs" alone, the whole RoI "head", or "all".
        refine: Also train Li et al.'s correction network, which the model file then holds.
        imprint: Begin the new classes' rows, and the background's, as means of features. By default with
            `refine`.
        cgdp: Take the base labels from images that seem to hide no novel object. By default with `refine`.
        cgnl: Whether the correction network has a CGNL block.
        distractors: Where the correction network may take a background box for a novel object: off the
            labelled ones ("uom"), "anywhere", or "nowhere", which is plain cross-entropy.
        refine_iterations: The correction network's steps.
        backbone_weights: The correction network's ImageNet ResNet, by hub name, folder or file.
        box_frame: As for `mine`.
    """
    if stage not in STAGES:
        raise MinictlError(f"--stage is {stage}. Give tfa or final.")
    if not refine and (refine_iterations or backbone_weights or not cgnl or distractors != "uom"):
        raise MinictlError(
            "--refine-iterations, --backbone-weights, --no-cgnl and --distractors need --refine."
        )
    folder, (earlier, maker, model) = Run(run), STAGES[stage]
    with folder.writing() as record:
        if not (init or folder.model(earlier).exists()):
            raise MinictlError(
                f"{folder.folder} holds no {earlier} model. Run `minictl {maker}`, or give --init."
            )
        settings = new_settings(
            record.settings, images, shots=shots, annotations=annotations, preset=preset, box_frame=box_frame
        )
        request = Request.of(
            model, init=init or folder.model(earlier), layers=layers, preset=preset or settings.preset,
            iterations=iterations, classifier=classifier, scale=scale, batch=batch,
            learning_rate=learning_rate, images_per_pass=images_per_pass, device=device, seed=seed,
            imprint=refine if imprint is None else imprint, cgdp=refine if cgdp is None else cgdp,
            refine=refine, cgnl=cgnl, distractors=distractors, refine_iterations=refine_iterations,
            backbone_weights=backbone_weights,
        )  # fmt: skip
        if not settings.shots:
            raise MinictlError("Give --shots, a COCO JSON file with a few example boxes of each novel class.")
        card, (base, listed) = read_card(Path(str(request.init))), read_base_set(settings)
        base = dataclasses.replace(base, intensities=card.intensities or base.intensities)
        base, drawn = (
            shuffled(base, request.seed),
            load_shots(Path(settings.shots), listed, settings.box_frame),
        )
        balanced = partial(balanced_set, shots=drawn, seed=request.seed, careful=not request.by_the_paper)
        data = balanced(base)
        if lost := {category.name for category in card.classes} - {
            category.name for category in data.classes
        }:
            raise MinictlError(
                f"{request.init} knows {some(sorted(lost), 8)}, and would forget them: they have no box in "
                "--annotations or --shots. Give the labels that it was trained on."
            )
        write_bytes(folder.record_file, encode_record(replace(record, settings=settings)))

        from minictl.training.course import add_correction, drop_correction, make_model
        from minictl.training.purifying import cleanest_first

        if request.cgdp:
            data = balanced(cleanest_first(folder, request, base, drawn))
        summary = make_model(folder, request, data)
        if not request.refine:
            drop_correction(folder, folder.model(model))
            return summary
        everything = full_set(base, data, distractors=request.distractors != "nowhere")
        return dataclasses.replace(summary, correction=add_correction(folder, request, everything))
