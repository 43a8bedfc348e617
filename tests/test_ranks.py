"""Two real ranks under torchrun, on the CPU."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import minictl
from scenes import boxes_in, load


def torchrun(*words, restarts=0):
    options = ["--nproc-per-node=2", f"--max-restarts={restarts}", "--rdzv-backend=c10d"]
    options += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [Path(sys.executable).with_name("torchrun"), *options, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr
    return done


def assert_same_boxes(file, expected):
    """Other batches and thread counts round in other places."""
    for ours, theirs in zip(boxes_in(file), boxes_in(expected), strict=True):
        assert ours[:2] == theirs[:2]
        assert ours[2] == pytest.approx(theirs[2], abs=0.1)
    scores = [sorted(box["score"] for box in load(one)["annotations"]) for one in (file, expected)]
    assert scores[0] == pytest.approx(scores[1], abs=0.005)


def test_two_ranks_mine_what_one_does_and_print_one_summary(
    world, mined, tmp_path, tmp_path_factory, monkeypatch
):
    # However slow the machine is, each rank then writes one shard.
    startup = tmp_path_factory.mktemp("startup") / "sitecustomize.py"
    startup.write_text("from minictl.mining import store; store.SECONDS_A_SHARD = float('inf')")
    monkeypatch.setenv("PYTHONPATH", str(startup.parent))
    learnt = mined / "prototypes.safetensors"
    options = ["--images", world.pool, "--prototypes", learnt, "--run", tmp_path, "--json"]
    done = torchrun("-m", "--", "minictl", "mine", *options)
    assert json.loads(done.stdout)["encoded"] == 6
    assert len(list(tmp_path.glob("candidates/scan-*/*.parquet"))) == 2
    assert_same_boxes(tmp_path / "mined.json", mined / "mined.json")


LOSING_A_RANK = """
import os, sys
import minictl
from minictl.mining import store

save = store.Scan._save

def save_and_die(self, found):
    save(self, found)
    if (os.environ["RANK"], os.environ["TORCHELASTIC_RESTART_COUNT"]) == ("1", "0"):
        os.kill(os.getpid(), 9)

store.Scan._save, store.SECONDS_A_SHARD = save_and_die, 0
import logging; logging.basicConfig(level="INFO")
assert minictl.predict(sys.argv[1], sys.argv[2], detector=sys.argv[3]).images == 6
"""


def test_predict_goes_on_after_a_lost_rank(world, trained, tmp_path):
    (script := tmp_path / "script.py").write_text(LOSING_A_RANK)
    model = trained / "retrained.safetensors"
    assert "Going on: " in torchrun(script, world.pool, tmp_path / "two.json", model, restarts=1).stderr
    minictl.predict(world.pool, tmp_path / "one.json", detector=model)
    assert_same_boxes(tmp_path / "two.json", tmp_path / "one.json")
    assert not list(tmp_path.glob(".*.parts"))


RETRAINING = """
import os, sys, torch
import minictl
from minictl.training.detector_trainer import DetectorTrainer as Trainer

original = Trainer.train

def train(self):
    trouble = original(self)
    networks = {"student": self.state.student.state_dict(), "teacher": self.teacher.state_dict()}
    torch.save(networks, f"{sys.argv[1]}/rank-{os.environ['RANK']}.pt")
    return trouble

Trainer.train = train
assert minictl.retrain(run=sys.argv[1], iterations=6, scale=64, batch=3, images_per_pass=1).iterations == 6
"""


def test_both_ranks_end_with_the_same_teacher_and_student(run, tmp_path):
    """Of a batch of three, one rank takes two passes and the other one."""
    import torch

    (script := tmp_path / "script.py").write_text(RETRAINING)
    torchrun(script, run)
    first, second = (torch.load(run / f"rank-{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    name = "roi_heads.box_head.fc7.weight"
    assert not first["student"][name].equal(first["teacher"][name])
    assert (run / "retrained.safetensors").exists()
