import re

import minictl
from scenes import load, save

NASTY = '<script>x</script> [bold]$a_b$ {{7*7}} "q"'


def test_the_report_stands_alone_and_has_each_class(mined):
    page = (mined / "report.html").read_text()
    assert not re.findall(r'(?:src|href)="(?!data:|#)', page)
    assert page.count("Your shots") == page.count("Histogram of the scores") == page.count("<h3>Best") == 2


def test_names_stay_text_in_the_page_the_terminal_and_the_app(fo, world, run, cli):
    shots = load(world.shots)
    shots["categories"][0]["name"], shots["categories"][1]["name"] = NASTY, "$猫"
    result = cli("mine", "--run", run, "--shots", save(world.shots.with_name("nasty.json"), shots))
    assert "[bold]" in result.stdout
    page = (run / "report.html").read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;x&lt;/script&gt; [bold]$a_b$ {{7*7}}" in page
    assert set(minictl.browse(run=run).load_saved_view("$猫: best first").values("mined.label")) == {"$猫"}
