"""Writing files so that a kill or a full disk never leaves half of one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from minictl.errors import MinictlError

DRAFT_SUFFIX = ".draft"


@contextmanager
def replacing(*targets: Path, durable: bool = True) -> Iterator[list[Path]]:
    """Yield a draft path for each target, and move them into place, in order, once all are whole.

    `durable` also guards against a power cut. Files that can be made again do without it.
    """
    drafts = [target.with_name(f".{target.name}.{os.getpid()}{DRAFT_SUFFIX}") for target in targets]
    for target in targets:
        target.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield drafts
        for draft in drafts if durable else ():
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
        for draft, target in zip(drafts, targets, strict=True):
            draft.replace(target)
    finally:
        for draft in drafts:
            draft.unlink(missing_ok=True)


def write_bytes(target: Path, content: bytes, *, durable: bool = True) -> None:
    with replacing(target, durable=durable) as (draft,):
        draft.write_bytes(content)


def refuse_filled(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise MinictlError(
            f"{folder} exists, and minictl writes over nothing. Give --out a new or empty folder."
        )


@contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """Yield a draft folder, which becomes the target once it is whole. The target must be new or empty."""
    draft = target.with_name(f".{target.name}.minictl{DRAFT_SUFFIX}")
    shutil.rmtree(draft, ignore_errors=True)  # what a kill left
    draft.mkdir(parents=True)
    try:
        yield draft
        if target.exists():
            target.rmdir()
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
