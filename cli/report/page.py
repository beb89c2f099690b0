"""The sections as one HTML page, with everything that it needs inside it."""

from base64 import b64encode
from collections.abc import Mapping
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from .content import Section

_TEMPLATES = Path(__file__).with_name("templates")


def environment(*more_template_folders: Path) -> Environment:
    """Templates in those folders can import the report's macros and include its style."""
    return Environment(
        loader=FileSystemLoader([*more_template_folders, _TEMPLATES]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render_page(title: str, lead: str, sections: Mapping[str, Section]) -> str:
    scripts = [get_plotlyjs(), (_TEMPLATES / "charts.js").read_text(encoding="utf-8")]
    template = environment().get_template("page.html")
    page = template.render(
        title=title,
        lead=lead,
        sections=sections,
        version=version("bit2rack"),
        scripts=scripts,
        # The page's policy lets these two scripts run, and nothing else.
        script_hashes=[b64encode(sha256(script.encode()).digest()).decode() for script in scripts],
    )
    return page.encode(errors="replace").decode()  # a file's name need not be UTF-8
