"""The `prototypes` and `mine` functions. torch is imported only once the input has passed its checks."""

import dataclasses
from collections.abc import Sequence
from logging import getLogger
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec.structs import asdict, replace

from minictl import defaults, ranks
from minictl.atomic import replacing, write_bytes
from minictl.data.folders import Pool
from minictl.data.images import intensity_range
from minictl.data.labels import BoxFrame, Labels
from minictl.errors import MinictlError
from minictl.mining.gathering import gathered
from minictl.mining.job import Job, new_settings, override, read_job
from minictl.mining.lesson import Lesson
from minictl.mining.publishing import publish
from minictl.mining.recipe import RECIPE, Quality
from minictl.mining.scanning import scan_images
from minictl.mining.selection import select
from minictl.mining.store import Scan, last_scan_key, write_seen
from minictl.mining.summary import ClassShots, MiningSummary, PrototypesSummary
from minictl.paper import PaperPreset, announce_departures
from minictl.review.decisions import read_review
from minictl.run import PathLike, Record, Rule, Run, Settings, encode_record, package_versions
from minictl.viewing.report import shots_report

if TYPE_CHECKING:
    from minictl.mining.miner import Miner

log = getLogger(__name__)


@ranks.led
def mine(
    images: PathLike | Sequence[PathLike] | None = None,
    shots: PathLike | None = None,
    *,
    annotations: PathLike | None = None,
    prototypes: PathLike | None = None,
    detector: PathLike | None = None,
    co_mining: bool | None = None,
    calibrate: Literal["before-nms", "after-nms"] | None = None,
    preset: PaperPreset | None = None,
    run: PathLike = defaults.RUN,
    sample: int | None = None,
    alpha: float | None = None,
    max_per_class: int | None = None,
    fresh: bool = False,
    quality: Quality | None = None,
    box_frame: BoxFrame | None = None,
    proposer: PathLike | None = None,
    discriminator: PathLike | None = None,
    cache_gb: float | None = None,
    device: str | None = None,
    seed: int | None = None,
) -> MiningSummary:
    """Find the shots' classes in the images, and write `candidates.json`, `mined.json` and the report.

    The run remembers every option but `sample`, `fresh` and `device`: None means "as before".

    Args:
        images: A folder of images, or several.
        shots: A COCO file with a few example boxes of each class.
        annotations: A COCO file of labels that the images have already. Those objects are not mined.
        prototypes: A file made by `prototypes`, in place of `shots`.
        detector: A model made by `finetune` or `retrain`, to mine with in place of the starter; or "starter".
        co_mining: Whether the discriminator calibrates the detector's scores (Eq. 4). It does by default.
        calibrate: "before-nms", as MINI does, or for a trained model "after-nms", as PCB does.
        preset: "paper-voc" or "paper-coco": mine, select and later retrain as the paper does.
        run: The run folder.
        sample: Mine only this many images. The full run reuses the work.
        alpha: Select by MINI's Eq. 5 instead of the default threshold.
        max_per_class: Keep no more than this many of the best boxes of a class.
        fresh: Forget the run's options, and allow images that are unrelated to it.
        quality: "fast" looks at smaller pictures, and "best" zooms in further. By default "balanced".
        box_frame: Whether boxes on images with an EXIF rotation were drawn "upright" or as "stored".
        proposer: An OWL-ViT model, by hub name or folder.
        discriminator: A DINOv2 model, an ImageNet ResNet or MoCo v2, by hub name, folder or file.
        cache_gb: The most disk that the cache may take.
        device: As torch names it. By default CUDA, else the CPU.
        seed: Chooses the sample of images and of background boxes.

    Raises:
        MinictlError: The input cannot be used. The run's last result stays as it was.
    """
    if sample is not None and sample < 1:
        raise MinictlError(f"--sample is {sample}. Give a number of images, 1 or more.")
    folder = Run(run)
    with folder.writing() as record:
        record = Record() if fresh else record
        settings = new_settings(
            record.settings, images, shots=shots, prototypes=prototypes, annotations=annotations,
            detector=detector, co_mining=co_mining, calibrate=calibrate, preset=preset, quality=quality,
            box_frame=box_frame, proposer=proposer, discriminator=discriminator, cache_gb=cache_gb, seed=seed,
        )  # fmt: skip
        if not settings.images:
            raise MinictlError("Give --images, the folder of images to search.")
        rule = record.rule if alpha is None else Rule(max_per_class=record.rule.max_per_class)
        rule = override(rule, alpha=alpha, max_per_class=max_per_class)
        job = read_job(folder, settings, fresh=fresh)
        return _mine(folder, job, rule, sample, device)


@ranks.led
def prototypes(
    images: PathLike | Sequence[PathLike] | None = None,
    shots: PathLike | None = None,
    *,
    run: PathLike = defaults.RUN,
    fresh: bool = False,
    quality: Quality | None = None,
    box_frame: BoxFrame | None = None,
    proposer: PathLike | None = None,
    discriminator: PathLike | None = None,
    cache_gb: float | None = None,
    device: str | None = None,
    seed: int | None = None,
) -> PrototypesSummary:
    """Learn from the shots and write `prototypes.safetensors`, for `mine` to use on any folder.

    The options are those of `mine`. A sample of `images` teaches what the background looks like;
    without them the shots' own images do.
    """
    folder = Run(run)
    with folder.writing() as record:
        record = Record() if fresh else record
        settings = new_settings(
            record.settings, images, shots=shots, quality=quality, box_frame=box_frame,
            proposer=proposer, discriminator=discriminator, cache_gb=cache_gb, seed=seed,
        )  # fmt: skip
        job = read_job(folder, replace(settings, prototypes=None), fresh=fresh)
        assert isinstance(job.teacher, Labels)

        from minictl.mining.learning import learn
        from minictl.mining.miner import Miner

        miner = Miner(folder, settings, device)
        _remember(folder, job, record.rule, miner)
        if fresh:
            folder.seen.unlink(missing_ok=True)
        pool = job.pool if job.pool.images else Pool([shot.image for shot in job.teacher.images], {})
        lesson, learnt = learn(
            miner, job.teacher, job.review, pool.shuffled(settings.seed), RECIPE.fit_images
        )
        with replacing(folder.prototypes, folder.prototypes_page) as (file, page):
            file.write_bytes(learnt.to_bytes(lesson))
            page.write_bytes(shots_report(lesson).encode())
    classes = [
        ClassShots(category.name, count, lesson.doubts(label))
        for label, (category, count) in enumerate(zip(lesson.classes, lesson.shot_counts, strict=True))
    ]
    return PrototypesSummary(
        classes, str(folder.prototypes), str(folder.prototypes_page), miner.viewer.encoded
    )


def _mine(run: Run, job: Job, rule: Rule, sample: int | None, device: str | None) -> MiningSummary:
    from minictl.mining.learning import learn
    from minictl.mining.miner import Miner, Search

    miner = Miner(run, job.settings, device)
    if job.settings.preset:
        _announce(job.settings)
    shuffled = job.pool.shuffled(job.settings.seed)
    chosen = shuffled[:sample]
    if isinstance(job.teacher, Lesson):
        lesson, learnt = job.teacher, miner.read(Path(str(job.settings.prototypes)), job.teacher)
    record = _remember(run, job, rule, miner)
    with replacing(run.seen) as (draft,):
        write_seen(draft, shuffled)
    if isinstance(job.teacher, Labels):
        lesson, fitted = learn(miner, job.teacher, job.review, shuffled, len(chosen))
        learnt = fitted.to_bytes(lesson)

    search = Search(
        miner, lesson, learnt, lesson.intensities or intensity_range(shuffled[: RECIPE.fit_images])
    )
    scanned = scan_images(search, chosen, run.store)
    result = gathered(job, chosen, lesson, search.key, scanned.found, scanned.broken)
    if rule.scores and search.key != last_scan_key(run):
        log.warning("The scores have changed their meaning, so the --score that was set by hand is dropped.")
        record = replace(record, rule=replace(rule, scores={}))
    summary = publish(run, record, select(result, record.rule, read_review(run)), learnt)
    Scan(run.store, search.key).drop_others()
    return dataclasses.replace(summary, encoded=scanned.encoded)


def _announce(settings: Settings) -> None:
    """MoCo v2 comes as a file, and the hub's models by name."""
    discriminator = "MoCo v2" if Path(settings.discriminator).is_file() else settings.discriminator
    announce_departures(
        detector=("a few-shot detector" if settings.detector else "the starter", "a few-shot detector"),
        co_mining=(settings.calibrate if settings.co_mining else "off", "before-nms"),
        discriminator=(discriminator, "MoCo v2"),
    )


def _remember(run: Run, job: Job, rule: Rule, miner: Miner) -> Record:
    """Saved before the long work, so that a bare `minictl mine` goes on after a stop."""
    record = Record(
        settings=job.settings,
        rule=rule,
        recipe=asdict(RECIPE),
        models=miner.models,
        packages=package_versions(),
        latest_model=run.record().latest_model,
    )
    write_bytes(run.record_file, encode_record(record))
    return record
