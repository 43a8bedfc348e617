"""What `prototypes`, `mine` and `threshold` return, and print with `--json`."""

from dataclasses import dataclass

from minictl.review.precision import Estimate


@dataclass(frozen=True)
class ClassShots:
    name: str
    shots: int
    doubts: list[str]  # shots that look mislabelled, and classes that look alike


@dataclass(frozen=True)
class PrototypesSummary:
    classes: list[ClassShots]
    prototypes_file: str
    report: str
    encoded: int  # images that a network ran on; the others came from the cache


@dataclass(frozen=True)
class ClassSummary:
    name: str
    shots: int
    candidates: int
    threshold: float | None
    kept: int  # the accepted ones included
    accepted: int
    rejected: int
    precision: Estimate | None  # under --precision
    doubts: list[str]


@dataclass(frozen=True)
class MiningSummary:
    images: int
    pool_size: int  # more than `images` after a sample
    rule: str
    classes: list[ClassSummary]
    set_aside: dict[str, int]  # candidates that were the same box as a label, by its class
    skipped: dict[str, str]  # images that could not be read, and why
    candidates_file: str
    mined_file: str
    report: str
    encoded: int = 0
