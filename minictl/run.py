"""The run folder: where each file lies, what the run remembers, and who may write to it."""

import filecmp
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from itertools import count
from logging import getLogger
from pathlib import Path
from typing import Annotated, Literal, get_args

import msgspec
from filelock import FileLock, Timeout
from msgspec import Meta, Struct
from safetensors import SafetensorError, safe_open

from minictl import __version__
from minictl.atomic import DRAFT_SUFFIX, write_bytes
from minictl.defaults import CACHE_GB, DISCRIMINATOR, PROPOSER
from minictl.errors import MinictlError, some
from minictl.mining.recipe import Quality
from minictl.paper import PaperPreset

log = getLogger(__name__)

FORMAT = 1
PACKAGES = ("torch", "torchvision", "transformers", "pillow", "numpy")

ModelName = Literal["base", "fewshot", "retrained", "final"]  # in the order of the paper's stages
type PathLike = str | os.PathLike[str]


class Settings(Struct, frozen=True):
    """What `mine`, `train` and `finetune` were given. Paths are absolute."""

    images: tuple[str, ...] = ()
    shots: str | None = None
    prototypes: str | None = None
    annotations: str | None = None
    detector: str | None = None  # a model file; None is the starter
    co_mining: bool = True
    box_frame: Literal["upright", "stored"] | None = None
    proposer: str = PROPOSER
    discriminator: str = DISCRIMINATOR
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    cache_gb: Annotated[float, Meta(ge=0, le=1e9)] = CACHE_GB
    quality: Quality = "balanced"
    preset: PaperPreset | None = None
    calibrate: Literal["before-nms", "after-nms"] = "before-nms"


class Rule(Struct, frozen=True):
    """How candidates are selected. Empty, it is the default threshold."""

    alpha: Annotated[float, Meta(ge=-100, le=100)] | None = None
    max_per_class: Annotated[int, Meta(ge=1)] | None = None
    precision: Annotated[float, Meta(gt=0, lt=1)] | None = None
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
    latest_model: ModelName | None = None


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
        self.review = self.folder / "review.json"
        self.drawn_shots = self.folder / "shots.json"
        self.previews = self.folder / "previews"
        self.checkpoints = self.folder / "checkpoints"
        self.logs = self.folder / "logs"

    def model(self, name: ModelName) -> Path:
        return self.folder / f"{name}.safetensors"

    def training(self, name: ModelName = "retrained") -> Path:
        """The plan and the curves of a model."""
        return self.folder / ("training.json" if name == "retrained" else f"training-{name}.json")

    def latest_model(self) -> Path | None:
        """The one that was trained last, else that of the latest stage."""
        names = filter(None, [self.record().latest_model, *reversed(get_args(ModelName))])
        return next(filter(Path.exists, map(self.model, names)), None)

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
                self._clear_drafts()
                yield record
        finally:
            if new and all(path == lock_file for path in self.folder.iterdir()):
                lock_file.unlink(missing_ok=True)
                self.folder.rmdir()

    def birthmark(self) -> str:
        """Tells this run from an earlier one in a folder of the same name."""
        if not (mark := self.folder / ".id").exists():
            write_bytes(mark, uuid.uuid4().hex.encode())
        return mark.read_text()

    def set_model_aside(self, model: Path, unless_same_as: Path) -> None:
        """Copy a trained model to the next free name, before a new one takes its place."""
        if not model.exists() or filecmp.cmp(model, unless_same_as, shallow=False):
            return
        names = (model.with_stem(f"{model.stem}-{number}") for number in count(1))
        older = next(name for name in names if not name.exists() or filecmp.cmp(name, model, shallow=False))
        write_bytes(older, model.read_bytes())
        log.warning(f"The run's earlier model is kept as {older}.")

    def _clear_drafts(self) -> None:
        """What a kill left. An open App and an export, whose draft is a folder, may be writing theirs."""
        spared = (f".{self.review.name}", f".{self.drawn_shots.name}")
        for pattern in (".*", "candidates/**/.*", "cache/*/.*", "checkpoints/.*"):
            for draft in self.folder.glob(pattern + DRAFT_SUFFIX):
                if draft.is_file() and not draft.name.startswith(spared):
                    draft.unlink()

    def _refuse_foreign(self) -> None:
        if not self.folder.is_dir():
            raise MinictlError(f"{self.folder} is a file. Give --run a folder.")
        ours = [path for path in vars(self).values() if path.parent == self.folder]
        ours += [place(name) for name in get_args(ModelName) for place in (self.model, self.training)]
        if taken := [path.name for path in ours if path.exists()]:
            raise MinictlError(
                f"{self.folder} has no run.json, and minictl would write over its {some(taken)}. "
                "Use another --run."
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


def read_metadata[Document](path: Path, key: str, kind: type[Document], noun: str, maker: str) -> Document:
    """The JSON document in the header of one of our safetensors files."""
    try:
        with safe_open(path, "numpy") as file:
            text = (file.metadata() or {})[key].encode()
        refuse_newer(path, text)
        return msgspec.json.decode(text, type=kind)
    except OSError, SafetensorError, KeyError, msgspec.DecodeError:
        problem = f"is not a whole minictl {noun} file" if path.exists() else "does not exist"
        raise MinictlError(f"{path} {problem}. Make one with {maker}.") from None


class _Versioned(Struct):
    format: int
