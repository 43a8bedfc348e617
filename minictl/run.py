"""The run folder: where each file lies, what the run remembers, and who may write to it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import xxhash
from filelock import FileLock, Timeout
from msgspec import Meta, Struct

from minictl import __version__
from minictl.atomic import DRAFT_SUFFIX
from minictl.defaults import CACHE_GB, DISCRIMINATOR, PROPOSER
from minictl.errors import MinictlError, some

FORMAT = 1
PACKAGES = ("torch", "torchvision", "transformers", "pillow", "numpy")

PathLike = str | os.PathLike[str]


class Settings(Struct, frozen=True):
    """What `mine` was given. Paths are absolute."""

    images: tuple[str, ...] = ()
    shots: str | None = None
    prototypes: str | None = None
    annotations: str | None = None
    box_frame: Literal["upright", "stored"] | None = None
    proposer: str = PROPOSER
    discriminator: str = DISCRIMINATOR
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    cache_gb: Annotated[float, Meta(ge=0, le=1e9)] = CACHE_GB


class Rule(Struct, frozen=True):
    """How candidates are selected. Empty, it is the default threshold."""

    alpha: Annotated[float, Meta(ge=-100, le=100)] | None = None
    max_per_class: Annotated[int, Meta(ge=1)] | None = None
    scores: dict[str, Annotated[float, Meta(ge=0, le=1)]] = {}  # by class; "" stands for all the others


class Model(Struct, frozen=True):
    name: str
    revision: str | None
    digest: str


class Record(Struct, frozen=True):
    """The content of run.json."""

    format: int = FORMAT
    settings: Settings = Settings()
    rule: Rule = Rule()
    recipe: dict[str, float] = {}
    models: dict[str, Model] = {}
    packages: dict[str, str] = {}


class Run:
    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder).expanduser()
        self.record_file = self.folder / "run.json"
        self.prototypes = self.folder / "prototypes.safetensors"
        self.prototypes_page = self.folder / "prototypes.html"
        self.candidates = self.folder / "candidates.json"
        self.mined = self.folder / "mined.json"
        self.report = self.folder / "report.html"
        self.store = self.folder / "candidates"
        self.result = self.store / "result.parquet"
        self.seen = self.store / "images.parquet"
        self.cache = self.folder / "cache"

    def record(self) -> Record:
        """What run.json says, or an empty record for a new run."""
        if not self.record_file.exists():
            return Record()
        try:
            text = self.record_file.read_bytes()
            refuse_newer(self.record_file, text)
            return msgspec.json.decode(text, type=Record)
        except msgspec.DecodeError as error:
            raise MinictlError(
                f"{self.record_file} is damaged, or not minictl's: {error}. Restore it, or use another --run."
            ) from None

    @contextmanager
    def writing(self) -> Iterator[Record]:
        """Hold the run against other writers. A new run that fails early leaves no folder behind."""
        new = not self.folder.exists()
        if not new and not self.record_file.exists():
            self._refuse_foreign()
        self.folder.mkdir(parents=True, exist_ok=True)
        lock_file = self.folder / ".lock"
        try:
            lock = FileLock(lock_file).acquire(timeout=0)
        except Timeout:
            raise MinictlError(
                f"Another minictl command is writing to {self.folder}. Wait for it, or use another --run."
            ) from None
        try:
            with lock:
                record = self.record()
                for pattern in (".*", "candidates/**/.*", "cache/*/.*"):  # what a kill left
                    for draft in self.folder.glob(pattern + DRAFT_SUFFIX):
                        draft.unlink()
                yield record
        finally:
            if new and all(path == lock_file for path in self.folder.iterdir()):
                lock_file.unlink(missing_ok=True)
                self.folder.rmdir()

    def _refuse_foreign(self) -> None:
        if not self.folder.is_dir():
            raise MinictlError(f"{self.folder} is a file. Give --run a folder.")
        ours = (
            self.prototypes,
            self.prototypes_page,
            self.candidates,
            self.mined,
            self.report,
            self.store,
            self.cache,
        )
        if taken := [path.name for path in ours if path.exists()]:
            raise MinictlError(
                f"{self.folder} has no run.json, and minictl would write over its {some(taken)}. Use another --run."
            )


def encode_record(record: Record) -> bytes:
    return msgspec.json.format(msgspec.json.encode(record)) + b"\n"


def package_versions() -> dict[str, str]:
    return {"minictl": __version__} | {name: version(name) for name in PACKAGES}


def refuse_newer(path: Path, document: bytes) -> None:
    """Check the format version of a JSON document before anything else in it is believed."""
    found = msgspec.json.decode(document, type=_Versioned).format
    if found > FORMAT:
        raise MinictlError(
            f"{path} has format {found}, and this minictl reads up to {FORMAT}. Upgrade minictl."
        )


def fingerprint(*inputs: Any) -> str:
    return xxhash.xxh3_128_hexdigest(msgspec.json.encode(inputs))


class _Versioned(Struct):
    format: int
