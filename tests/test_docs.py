"""The manual's commands, settings and links are ones that exist."""

import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

from bit2rack.cli.main import app
from bit2rack.common.presets import Design

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
COMMAND = re.compile(r"^(?:    )?bit2rack (?!is )(.*)", re.MULTILINE)
SETTING = re.compile(rf"(?<!--assume )\b(?:{'|'.join(Design.of().blocks)})\.[a-z_0-9]+=\w+")

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


@every_page
def test_commands_and_settings_are_accepted(page):
    text = page.read_text().replace("\\\n", "")
    for line in COMMAND.findall(text):
        name, *arguments = shlex.split(line.partition(" > ")[0], comments=True)
        get_command(app).commands[name].make_context(name, arguments)
    for setting in SETTING.findall(text):
        Design.of(overrides=[setting])
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"(?:`|^    )make ([a-z-]+)", text, re.MULTILINE)) <= set(targets)


@every_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
