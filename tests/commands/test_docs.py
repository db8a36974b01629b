import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer
from toys import COMMAND

from bgtool.cli.commands import app
from bgtool.config import ABLATIONS, resolve

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def test_the_tour_runs_as_written(folder):
    page = ROOT / "docs" / "commands.md"
    prelude = f'set -eo pipefail\nbgtool() {{ {shlex.join(COMMAND)} "$@"; }}\n'
    for command in (
        ["bash", "-c", prelude + "".join(blocks(page, "sh"))],
        [sys.executable, "-c", *blocks(page, "python")],
    ):
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    assert {"tour.html", "tour.pkl", "piped.hdf5", "from-python.hdf5"} <= {path.name for path in folder.iterdir()}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_flags_and_links_exist(page):
    commands, text = typer.main.get_command(app).commands, page.read_text()
    for name, rest in re.findall(r"bgtool ([a-z-]+)([^|`#\n]*)", "".join(blocks(page, "(?:sh|bash)"))):
        known = {flag for parameter in commands[name].params for flag in (*parameter.opts, *parameter.secondary_opts)}
        assert set(re.findall(r"--[a-z-]+", rest)) <= known
        assert set(re.findall(r"--ablation (\S+)", rest)) <= ABLATIONS.keys()
    for target in re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", text):
        assert (page.parent / target).exists(), target


def test_every_setting_is_documented():
    page = ROOT / "docs" / "settings.md"
    config = resolve({"preset": "small"}, tomllib.loads(*blocks(page, "toml")))
    assert config.denoiser.history == 20
    for name, value in config.model_dump().items():
        for key in value if isinstance(value, dict) else [name]:
            assert re.search(rf"`({name}\.)?{key}`", page.read_text()), f"{name}.{key}"
