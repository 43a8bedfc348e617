"""A kill, Ctrl-C or a full disk leaves a run that opens, and going on gives the unbroken run's result."""

import os
import random
import resource
import shutil
import signal
import time
from collections import Counter
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import minictl
from minictl.data.images import inspect_image
from minictl.hashing import file_digest
from minictl.review.decisions import Decision, amend_review
from minictl.run import Run
from scenes import write_scenes

pytestmark = pytest.mark.timeout(3600)

RESULTS = ("mined.json", "candidates.json", "review.json", "retrained.safetensors", "out/**/*.*")


def results(home):
    found = (path for pattern in RESULTS for path in (home / "run").glob(pattern))
    return {str(path.relative_to(home)): file_digest(path) for path in found}


class Trials:
    """One command, tried again and again on copies of a reviewed run."""

    def __init__(self, start, words, launch, home):
        self.start, self.words, self.launch, self.home = start, words, launch, home
        self.reset()
        self.before = results(home)
        began = time.monotonic()
        process = self.begin()
        assert process.wait() == 0, process.stdout.read()
        self.seconds, self.after = time.monotonic() - began, results(home)
        assert self.after != self.before

    def reset(self):
        shutil.rmtree(self.home / "run", ignore_errors=True)
        shutil.copytree(self.start, self.home / "run")

    def begin(self, **options):
        return self.launch(*self.words, "--run", "run", cwd=self.home, **options)

    def go_on(self, cli, monkeypatch):
        left = results(self.home)
        assert self.before.keys() <= left.keys()
        assert left.items() <= self.before.items() | self.after.items(), "a file is neither old nor new"
        copy = shutil.copytree(
            self.home / "run", self.start.with_name("copy"), ignore=lambda *_: ["cache", "checkpoints"]
        )
        assert minictl.threshold(run=copy).classes[0].accepted == 1
        shutil.rmtree(copy)

        monkeypatch.chdir(self.home)
        if not (self.home / "run/out").exists():  # a whole export is not written over
            assert cli(*self.words, "--run", "run").exit_code == 0
        assert results(self.home) == self.after
        assert not list(self.home.glob("**/*.draft"))


@pytest.fixture(scope="module")
def runs(world, mined, tmp_path_factory):
    """A reviewed run of six images, and the same after one more."""
    home = tmp_path_factory.mktemp("faults")
    write_scenes(home / "more", [30])
    six = shutil.copytree(mined, home / "six")
    name, (x, y, width, height) = world.objects["0.jpg"][0]
    digest = inspect_image(world.pool / "0.jpg", "").digest
    amend_review(Run(six), [], [Decision(digest, "0.jpg", name, (x, y, x + width, y + height), "accept")])
    minictl.threshold(run=six)
    minictl.mine([world.pool, home / "more"], run=shutil.copytree(six, home / "seven"))
    return home


@pytest.fixture(params=["mine", "threshold", "retrain", "export"])
def trials(request, world, runs, launch):
    options = {
        "mine": ["--images", world.pool, "--images", runs / "more"],
        "threshold": ["--max-per-class", 3],
        "retrain": ["--iterations", 4, "--scale", 64, "--batch", 2, "--device", "cpu"],
        "export": ["--out", "run/out"],
    }
    start = runs / ("six" if request.param == "mine" else "seven")
    with TemporaryDirectory(dir=request.config.getoption("--small-disk")) as home:
        yield Trials(start, [request.param, *options[request.param]], launch, Path(home))


def test_going_on_after_a_fault(trials, request, cli, monkeypatch):
    moments, small_disk = (request.config.getoption(name) for name in ("--moments", "--small-disk"))
    tried = Counter()
    for stop, times in ((signal.SIGKILL, moments), (signal.SIGINT, moments // 5)):
        for attempt in count():
            if tried[stop.name] == times:
                break
            trials.reset()
            process = trials.begin(preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
            wait_for_a_moment(process, trials, attempt, random.Random(f"{stop} {attempt}"))
            process.send_signal(stop)
            if process.wait(60) != 0:  # it may have ended first
                tried[stop.name] += 1
                trials.go_on(cli, monkeypatch)

    for room in (0, 20_000, 300_000, 30_000_000, 200_000_000) if small_disk else (2000,):
        trials.reset()
        with little_room(room, small_disk and trials.home) as options:
            process = trials.begin(**options)
            output = process.communicate(timeout=300)[0]
        assert "Traceback" not in output
        assert process.returncode == 0 or "Free some space" in output, output
        tried["full disk"] += process.returncode != 0
        trials.go_on(cli, monkeypatch)
    print(trials.words[0], dict(tried))
    assert tried["full disk"]


def wait_for_a_moment(process, trials, attempt, chance):
    """Any moment. Writing takes so few of them that every other attempt waits for a write."""
    if attempt % 2:
        time.sleep(chance.uniform(0, trials.seconds))
        return
    time.sleep(chance.uniform(0, trials.seconds / 2))
    while process.poll() is None and not any(trials.home.glob("run/.*.draft")):
        time.sleep(0.002)
    time.sleep(chance.uniform(0, 0.01))


@contextmanager
def little_room(room, small_disk):
    """A disk that is really full but for `room` bytes, or else a limit on the size of each file."""
    if not small_disk:
        yield {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))}
        return
    filler = small_disk / "filler"
    with filler.open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(small_disk).free - room)
    try:
        yield {}
    finally:
        filler.unlink()
