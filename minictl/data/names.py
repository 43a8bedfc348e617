"""Matching the `file_name`s of a COCO file, often written on another machine, to the user's files."""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace
from logging import getLogger
from pathlib import Path
from urllib.parse import unquote

from minictl.data.dataset import Dataset, Entry
from minictl.errors import MinictlError, some

log = getLogger(__name__)

type Parts = tuple[str, ...]

UPLOAD_MARK = re.compile(r"(?<=[\\/])(?!20\d{6})[0-9a-f]{8}-(?=[^\\/]*$)")  # but not a date
DEEPEST = 32  # the most folders that are compared


def name_parts(name: str) -> Parts:
    """The folders and file of a POSIX path, a Windows path or a URL. A URL is only ever text."""
    if served := re.search(r"\?d=([^&]+)", name):  # Label Studio's local files
        name = unquote(served[1])
    elif re.match(r"\w{2,}://", name):
        name = unquote(re.split(r"[?#]", name)[0])
    return tuple(part for part in re.split(r"[\\/]", name) if part not in ("", "."))


def match_names(dataset: Dataset, files: Sequence[tuple[str, str]]) -> dict[int, int]:
    """For each entry that names one of the files, the file's place. A file is (its path, its name).

    The file that shares the longest ending with the entry's name wins, and a tie is an error.
    """
    endings: dict[Parts, list[int]] = defaultdict(list)
    for place, (path, _) in enumerate(files):
        for ending in _endings(_folded(path)):
            endings[ending].append(place)

    names = [_known_as(entry.name, endings) for entry in dataset.entries]
    # Where the entries' folders are known to be the files' own, an entry of another folder is a namesake:
    # beside "day/1.jpg", which is there, "night/2.jpg" is not "day/2.jpg".
    roots = {(wanted[: -len(ending)], len(wanted)) for wanted, ending in names if len(ending) > 1}
    claims: dict[int, list[tuple[tuple[int, bool], int]]] = defaultdict(list)
    for index, (entry, (wanted, ending)) in enumerate(zip(dataset.entries, names, strict=True)):
        unmatched = range(len(wanted) - len(ending))[-DEEPEST:]
        if not ending or any((wanted[:start], len(wanted)) in roots for start in unmatched):
            continue
        # Among equals, take the file whose whole name was given, then the one in the same letter case.
        rank = {
            place: (_folded(files[place][1]) == ending, name_parts(files[place][0])[-1] in entry.name)
            for place in endings[ending]
        }
        best = max(rank.values())
        chosen = [place for place in rank if rank[place] == best]
        if len(chosen) > 1:
            raise MinictlError(
                f'{dataset.source}: the image "{entry.name}" could be any of '
                f"{some((files[place][0] for place in chosen), 6)}. Put its folder in its file_name."
            )
        claims[chosen[0]].append(((len(ending), ending == wanted), index))

    matches = {}
    for place, rivals in claims.items():
        longest = max(fit for fit, _ in rivals)
        winners = [index for fit, index in rivals if fit == longest]
        if len(winners) > 1:
            raise MinictlError(
                f"{dataset.source}: {files[place][0]} could be any of the images "
                f"{some((dataset.entries[index].name for index in winners), 6)}. "
                "Make each file_name the image's path below --images."
            )
        matches[winners[0]] = place
    return matches


def match_files(dataset: Dataset, files: Sequence[tuple[str, str]]) -> dict[int, int]:
    """`match_names` for files on disk. A namesake that differs from the entry's own image is no match."""
    matches = match_names(dataset, files)
    for index, place in list(matches.items()):
        entry, path = dataset.entries[index], Path(files[place][0])
        parts = name_parts(entry.name)
        if _ends_with(path, entry.name):
            own: Path | None = dataset.source.parent.joinpath(*parts)
        else:
            own = _beside(dataset.source, [parts], entry)
        if own and _is_file(own) and _is_file(path) and not _same_content(own, path):
            del matches[index]
    return matches


def locate(dataset: Dataset, listed: dict[Path, str]) -> list[Path | None]:
    """The file of each entry: beside the COCO file, else among the listed images."""
    paths = [_beside(dataset.source, [name_parts(entry.name)], entry) for entry in dataset.entries]
    lost = [index for index, path in enumerate(paths) if path is None]
    if not lost:
        return paths
    rest = Dataset(dataset.source, dataset.classes, [dataset.entries[index] for index in lost])
    files = [(str(path), name) for path, name in listed.items()]
    matches = match_names(rest, files)
    guessed = []
    for position, (index, entry) in enumerate(zip(lost, rest.entries, strict=True)):
        path = Path(files[matches[position]][0]) if position in matches else None
        if path is None or not _ends_with(path, entry.name):
            path = _beside(dataset.source, _endings(name_parts(entry.name)), entry) or path
            guessed += [f'"{entry.name}" is {path}'] if path else []
        paths[index] = path
    if guessed:
        log.info(f"{dataset.source}: images were found by the end of their path: {some(guessed, 1)}.")
    return paths


def find_images(dataset: Dataset, listed: dict[Path, str]) -> dict[int, Path]:
    """The file of each of a dataset's images: among the listed ones, else beside its file."""
    files = [(str(path), name) for path, name in listed.items()]
    paths = {index: Path(files[place][0]) for index, place in match_files(dataset, files).items()}
    rest = [index for index in range(len(dataset.entries)) if index not in paths]
    beside = locate(replace(dataset, entries=[dataset.entries[index] for index in rest]), {})
    paths |= {index: path for index, path in zip(rest, beside, strict=True) if path}
    lost = [entry for index, entry in enumerate(dataset.entries) if index not in paths]
    if not paths or any(len(entry.boxes) for entry in lost):
        raise MinictlError(
            f"{dataset.source}: {len(lost)} of its {len(dataset.entries)} images cannot be found: "
            f"{some(entry.name for entry in lost)}. Give their folders with --images."
        )
    return paths


def _known_as(name: str, endings: Container[Parts]) -> tuple[Parts, Parts]:
    """A name's parts, and the longest ending that a file shares, if any does.

    Failing the name itself it is taken for a server's: escaped, and perhaps with Label Studio's upload mark.
    """
    for spelling in (name, UPLOAD_MARK.sub("", unquote(name))):
        wanted = _folded(spelling)
        if ending := next((ending for ending in _endings(wanted) if ending in endings), ()):
            break
    return wanted, ending


def _beside(source: Path, names: Iterable[Parts], entry: Entry) -> Path | None:
    """Look in a COCO file's own folder, and where labelling tools put its images."""
    home = source.absolute().parent
    folders = [home, home / "images", home / "data"]
    if home.name == "annotations":
        subset = source.stem.removeprefix("instances_")
        folders += [home.parent / "images" / subset, home.parent / "images", home.parent / subset]
    if entry.name.startswith("/"):
        folders.append(Path("/"))
    paths = (folder.joinpath(*parts) for parts in names for folder in folders)
    return next(filter(_is_file, paths), None)


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 - Path.is_file raises on a name that is too long


def _same_content(first: Path, second: Path) -> bool:
    return first.samefile(second) or filecmp.cmp(first, second, shallow=False)


def _ends_with(path: Path, name: str) -> bool:
    wanted = _folded(name)
    return _folded(str(path))[-len(wanted) :] == wanted


def _folded(name: str) -> Parts:
    """Windows and macOS ignore letter case, and macOS stores accents apart from their letters."""
    return name_parts(unicodedata.normalize("NFC", name).casefold())


def _endings(parts: Parts) -> list[Parts]:
    """Longest first."""
    return [parts[start:] for start in range(max(0, len(parts) - DEEPEST), len(parts))]
