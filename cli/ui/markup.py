"""The views and their panels as HTML. The templates escape every text."""

from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from ..report.page import environment
from .screen import Panel
from .uploads import MAX_UPLOAD_BYTES, Uploads
from .views import VIEWS

_TEMPLATES = environment(Path(__file__).with_name("templates"))


def asset(name: str) -> str:
    """A script or a style sheet of the page's, or of the report's."""
    assert _TEMPLATES.loader
    return _TEMPLATES.loader.get_source(_TEMPLATES, name)[0]


def view_html(path: str) -> str:
    return _TEMPLATES.get_template("view.html").render(
        path=path, view=VIEWS[path], views=VIEWS, max_upload_bytes=MAX_UPLOAD_BYTES, version=version("bit2rack")
    )


def panel_html(panel: Panel, uploads: Uploads) -> str:
    section, named = panel.section, uploads.with_own_names
    section = replace(section, lead=named(section.lead), notes=[*map(named, section.notes)])
    return _TEMPLATES.get_template("panel.html").render(panel=panel._replace(section=section))
