import configparser
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import minictl
from minictl.cli import main
from scenes import coco, save

PROJECT = Path(__file__).parents[1]


def modules_after(*words):
    """The command's exit status, and the slow packages that it imported."""
    script = (
        "import sys, atexit; from minictl.cli import main;"
        "atexit.register(lambda: print(*{'torch', 'fiftyone', 'numpy'} & set(sys.modules))); main()"
    )
    done = subprocess.run([sys.executable, "-c", script, *map(str, words)], capture_output=True, text=True)
    return done.returncode, set(done.stdout.splitlines()[-1].split())


def test_quick_commands_and_bad_input_load_no_network(world, run, tmp_path):
    assert modules_after("--help") == (0, set())
    assert modules_after("threshold", "--run", run) == (0, {"numpy"})
    assert modules_after("eval", "--run", run, "--truth", world.truth) == (0, {"numpy"})
    bad = save(tmp_path / "bad.json", coco({"missing.jpg": [("coin", [1, 2, 3, 4])]}))
    assert modules_after("mine", "--run", run, "--shots", bad) == (1, {"numpy"})


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["mine", "--shots", "nowhere.json"], "Cannot read"),
        (["mine", "--images", "nowhere"], "does not exist"),
        (["mine", "--sample", 0], "1 or more"),
        (["mine", "--device", "abacus"], "Try --device cpu"),
        (["mine", "--prototypes", __file__], "not a whole minictl prototypes file"),
        (["mine", "--fresh", "--images", PROJECT / "docs"], "minictl browse --images"),
        (["threshold", "--score", "dog=0.5"], "the run's classes are coin, cat"),
        (["threshold", "--score", "nan"], "--score cannot have that value"),
        (["threshold", "--precision", 90], "--precision cannot have that value"),
        (["retrain", "--iterations", 0], "--iterations cannot have that value"),
        (["retrain", "--init", __file__], "not a checkpoint"),
        (["predict", "--images", PROJECT / "docs", "--detector", __file__], "not a whole minictl model file"),
    ],
)
def test_bad_input_gets_a_message_and_leaves_the_run_alone(run, cli, words, message):
    def files():
        return {path: path.read_bytes() for path in run.rglob("[!.]*") if path.is_file()}

    before, result = files(), cli(*words, "--run", run)
    assert (result.exit_code, files() == before) == (1, True)
    assert message in result.stderr


def test_the_docs_name_every_command_option_and_function():
    reference, api = ((PROJECT / "docs" / name).read_text() for name in ("commands.md", "python.md"))
    for name, command in main.commands.items():
        assert f"## {name}\n" in reference
        assert [
            flag for option in command.params for flag in option.opts if f"`{flag}" not in reference
        ] == []
    assert [name for name in minictl.__all__ if name not in api] == []


def test_each_function_takes_its_commands_options():
    for command in main.commands.values():
        function = getattr(minictl, command.callback.__name__)
        options = {option.name for option in command.params} - {"as_json", "browse", "port", "browser"}
        assert options == set(inspect.signature(function).parameters)


def test_the_wheel_lists_every_package():
    setup = configparser.ConfigParser()
    setup.read(PROJECT / "setup.cfg")
    found = {
        ".".join(file.parent.relative_to(PROJECT).parts) for file in PROJECT.glob("minictl/**/__init__.py")
    }
    assert set(setup["options"]["packages"].split()) == found | {"minictl.models"}
