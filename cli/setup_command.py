"""The command that installs the simulators and Yosys."""

import typer

from .output import AsJson, finish, print_table, progress

app = typer.Typer()


@app.command()
def setup(as_json: AsJson = False) -> None:
    """Install Icarus, Verilator and Yosys into the user's cache, unless new enough ones are on PATH."""
    from ..tb.sim import tools

    result = tools.setup(progress=progress)
    rows = [(name, tool.version, tool.path) for name, tool in result.tools.items()]
    finish(result, as_json, lambda _: print_table("Tools", ["tool", "version", "path"], rows, text_columns=3))
