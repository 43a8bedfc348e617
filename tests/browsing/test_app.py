"""The real App, in a real browser."""

import os
import re
import shutil
import signal
import socket
import time

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

import minictl
from minictl.review.decisions import read_review
from minictl.run import Run
from scenes import boxes_in


@pytest.fixture
def page():
    if not (
        chromium := shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    ):
        pytest.skip("Chromium is not on PATH.")
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=offline).new_page()


def address(process):
    return next(line for line in process.stdout if line.startswith("The App is at")).split()[-1]


def tag(page, place, tab, word):
    patch = page.locator("[data-cy=fo-grid] [data-cy=looker]").nth(place)
    patch.hover()
    patch.locator("[data-cy=looker-checkbox-]").click()
    page.locator("[data-cy=action-tag-sample-labels]").click()
    page.locator(f"[data-cy=tagger-switch-{tab}]").click()
    field = page.locator(f"[data-cy={tab}-tag-input]")
    expect(field).to_have_attribute("placeholder", re.compile("tag selected"))
    field.fill(word)
    field.press("Enter")
    page.get_by_text("Apply", exact=True).click()
    expect(field).to_be_hidden()


def saved(run, count):
    deadline = time.monotonic() + 20
    while len(read_review(Run(run))) < count and time.monotonic() < deadline:
        time.sleep(0.1)
    return read_review(Run(run))


def test_clicks_reach_the_review_and_outlive_a_kill(fo, world, run, launch, page):
    process = launch("browse", "--run", run, "--no-browser")
    page.goto(address(process))
    page.get_by_text("Dismiss").click()
    listening = [c.laddr.ip for c in psutil.Process(process.pid).net_connections() if c.status == "LISTEN"]
    assert listening == ["127.0.0.1"]
    page.locator("[data-cy=saved-views-selection]").click()
    page.get_by_text("coin: worth reviewing").click()
    expect(page.locator("[data-cy=entry-counts]")).to_contain_text("patches", timeout=30_000)

    tag(page, 0, "sample", "accept")
    saved(run, 1)
    page.reload()
    tag(page, 1, "label", "reject")
    decisions = saved(run, 2)
    assert [(decision.category, decision.verdict) for decision in decisions] == [
        ("coin", "accept"),
        ("coin", "reject"),
    ]

    process.kill()
    process.wait()
    coin = minictl.mine(shots=world.fewer_shots, run=run).classes[0]
    assert (read_review(Run(run)), coin.accepted, coin.rejected) == (decisions, 1, 1)


@pytest.mark.parametrize("command", [["browse"], ["mine", "--browse"]])
def test_ctrl_c_ends_cleanly_and_brings_mined_json_up_to_date(fo, run, launch, command):
    before = len(boxes_in(run / "mined.json"))
    process = launch(*command, "--run", run, env=os.environ | {"BROWSER": "true"})
    address(process)
    dataset = fo.load_dataset(max(fo.list_datasets(info=True), key=lambda info: info["created_at"])["name"])
    dataset.load_saved_view("coin: best first").limit(1).tag_labels("reject")
    process.send_signal(signal.SIGINT)
    output = process.communicate()[0]
    assert (process.returncode, "Traceback" in output) == (0, False)
    assert len(boxes_in(run / "mined.json")) == before - 1


def test_a_busy_port_is_refused(run, cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = cli("browse", "--run", run, "--port", taken.getsockname()[1])
    assert (result.exit_code, "Give another --port" in result.stderr) == (1, True)
