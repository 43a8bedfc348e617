"""From a scan to a result: each image with its id, its labels, and the candidates that are news."""

from collections.abc import Sequence

from minictl.data.boxes import Boxes
from minictl.data.coco_writer import complete_ids
from minictl.data.folders import no_readable_image
from minictl.data.images import ImageFile
from minictl.mining.job import Job
from minictl.mining.known import Known
from minictl.mining.lesson import Lesson
from minictl.mining.recipe import TRAINED_CUTS
from minictl.mining.store import About, MinedImage, Result


def gathered(
    job: Job,
    chosen: Sequence[ImageFile],
    lesson: Lesson,
    key: str,
    found: dict[str, Boxes],
    broken: dict[str, str],
) -> Result:
    """`found` and `broken` are by digest, from the scan with this `key`."""
    skipped = job.pool.skipped | {
        image.name: broken[image.digest] for image in chosen if image.digest not in found
    }
    theirs = {listed.image.path: listed.id for listed in job.annotations.images}
    reserved = [entry.id for entry in job.annotations.absent]
    ids = complete_ids([theirs.get(image.path) for image in job.pool.images], reserved)
    known = Known(lesson, job.annotations, across_classes=not job.settings.preset)
    wanted = {image.path for image in chosen if image.digest in found}
    listed = {one.image.digest for one in job.annotations.images}
    images = [
        MinedImage(
            id,
            image,
            known.news(image, found[image.digest]),
            known.boxes(image),
            known.labels(image),
            image.digest in listed,
        )
        for id, image in zip(ids, job.pool.images, strict=True)
        if image.path in wanted
    ]
    if not images:
        raise no_readable_image(skipped)
    pool_size = len(job.pool.images) - (len(chosen) - len(images))
    about = About(
        key=key,
        lesson=lesson,
        roots=job.settings.images,
        pool_size=pool_size,
        skipped=skipped,
        set_aside=dict(known.set_aside.most_common()),
        base_classes=list(job.annotations.classes),
        annotations=job.settings.annotations,
        inputs=job.inputs,
        preset=job.settings.preset,
        default_cut=TRAINED_CUTS[job.settings.co_mining] if job.settings.detector else None,
    )
    return Result(about, images)
