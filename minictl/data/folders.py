"""Finding the images in the user's folders."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from logging import getLogger
from pathlib import Path

import xxhash

from minictl.data.images import BrokenImageError, ImageFile, inspect_image, is_unchanged
from minictl.errors import MinictlError, some
from minictl.progress import in_workers, with_progress

log = getLogger(__name__)

READABLE = ".jpg .jpeg .jpe .jfif .png .webp .bmp .gif .avif .jp2 .ppm .pgm .pbm .pnm .tif .tiff"
# Pictures that must be listed as skipped, not passed over like a text file.
UNREADABLE = ".heic .heif .jxl .dng .cr2 .nef .arw .dcm .exr"
SUFFIXES = tuple(f"{READABLE} {UNREADABLE}".split())
JUNK_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")


@dataclass(frozen=True)
class Pool:
    """The images to mine."""

    images: Sequence[ImageFile]
    skipped: dict[str, str]  # the name of each file that cannot be read, and why

    def shuffled(self, seed: int) -> list[ImageFile]:
        """The images in an order set by their content, so a sample hardly changes as the pool grows."""
        return sorted(self.images, key=lambda image: xxhash.xxh3_64_intdigest(image.digest.encode(), seed))


def list_images(roots: Sequence[Path]) -> dict[Path, str]:
    """The path and name of each image below the roots. No file is opened.

    A name is relative to its root, and gains the root's name where two roots hold the same one.
    """
    found: dict[Path, tuple[Path, str]] = {}
    for root in roots:
        if not root.is_dir():
            problem = "is not a folder" if root.exists() else "does not exist"
            raise MinictlError(f"{root} {problem}. Give the folder that holds the images with --images.")
        paths = sorted(_walk(root, frozenset()))
        if not paths:
            raise MinictlError(f"There are no images in {root} or below it. minictl reads: {READABLE}.")
        for path in paths:
            found.setdefault(path, (root, path.relative_to(root).as_posix()))
    uses = Counter(name for _, name in found.values())
    depth = 1
    while len({root.parts[-depth:] for root in roots}) < len(set(roots)):
        depth += 1
    return {
        path: name if uses[name] == 1 else "/".join((*root.parts[1:][-depth:], name))
        for path, (root, name) in found.items()
    }


def inspect_images(names: dict[Path, str]) -> Pool:
    """Identify each listed file. One that cannot be read is skipped, unless all are."""

    def inspect(path: Path) -> ImageFile | str:
        if str(path).encode(errors="replace").decode() != str(path):
            return "its name is not valid Unicode, so JSON cannot hold it. Rename it"
        try:
            return inspect_image(path, names[path])
        except BrokenImageError as error:
            return error.reason

    images, skipped = [], {}
    results = with_progress(in_workers(inspect, names), "Reading", len(names))
    for result, name in zip(results, names.values(), strict=True):
        if isinstance(result, str):
            skipped[name.encode(errors="replace").decode()] = result
        else:
            images.append(result)
    if skipped and not images:
        raise no_readable_image(skipped)
    return Pool(images, skipped)


def refuse_changed(images: Sequence[ImageFile]) -> None:
    """A box must never be put on another picture than the one that it was found in."""
    checks = with_progress(in_workers(is_unchanged, images), "Reading", len(images))
    if changed := [image.path for same, image in zip(checks, images, strict=True) if not same]:
        raise MinictlError(
            f"{len(changed)} image(s) have moved or changed since they were mined: {some(changed)}. "
            "Run `minictl mine` again, with --images if they have moved."
        )


def no_readable_image(skipped: dict[str, str]) -> MinictlError:
    return MinictlError(f"No image can be read: {some(f'{name} ({why})' for name, why in skipped.items())}.")


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    """Follow links, but not one that leads back up. The previews of a run are not the user's images."""
    real = folder.resolve()
    if real in above or (folder.name == "previews" and folder.with_name("run.json").exists()):
        return
    if above and not os.access(folder, os.R_OK | os.X_OK):
        log.warning(f"{folder} may not be read, so its images are left out.")
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name in JUNK_FOLDERS:
                continue
            if entry.is_dir():
                yield from _walk(Path(entry.path), above | {real})
            elif entry.name.lower().endswith(SUFFIXES) and (entry.is_file() or not Path(entry).exists()):
                yield Path(entry.path)  # a dead link is listed as broken; a pipe would never end
