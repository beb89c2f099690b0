"""`port-map`: the first draft of a port map, from a design's ports."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from ...common.arguments import public_command
from ...common.errors import InputError
from ...common.files import PathLike, require_writable, write_text
from ...common.presets import DEFAULT_PRESET, Overrides
from ...common.result import Result
from ...common.rows import FlatRow
from ...common.schema import validate
from ...common.short_form import ShortForm
from ..catalog import selected
from ..user_rtl.design import top_of
from ..user_rtl.draft import draft_for
from ..user_rtl.options import Defines, Paths, RtlOptions, values_of
from ..user_rtl.port_map import PortMap
from ..user_rtl.reading import read_design


@dataclass(frozen=True)
class PortMapDraft(Result):
    """A guess at the port map of a user's design."""

    text: str
    """The port map, as TOML."""
    path: Path | None
    """The file, if one was written."""
    to_do: list[str]
    """The lines that are still to be filled in, or that are guesses."""
    notes: list[str]

    def to_rows(self) -> list[FlatRow]:
        """A row for each line of `to_do`."""
        return [{"to_do": line} for line in self.to_do]

    def _short_form(self) -> ShortForm:
        title = f"A draft of a port map, in {self.path or 'the field text'}"
        return ShortForm(title, {"to_do": len(self.to_do)}, self.to_rows(), ("to_do",))


@public_command
def port_map(
    block: PathLike,
    *,
    rtl: Paths,
    top: str,
    output: PathLike | None = None,
    include_dirs: Paths = (),
    defines: Defines = (),
    parameters: Defines = (),
    preset: str = DEFAULT_PRESET,
    overrides: Overrides = (),
) -> PortMapDraft:
    """Draft the port map that joins your own design to a block's bench.

    Guess from the names and widths of `top`'s ports how they join `block`, and which build of it they fit.

    `parameters` are those of `top` that are not to have their defaults.
    """
    require_writable(output)
    if output is not None and os.path.isfile(output):  # noqa: PTH113 - Path's own may raise
        raise InputError(f"{output} exists, and may hold your edits; remove it, or choose another name")
    options = RtlOptions(rtl=rtl, top=top, include_dirs=include_dirs, defines=defines)
    pairs = (each.partition("=") for each in values_of(RtlOptions(defines=parameters), "defines"))
    values = {name: int(text) if re.fullmatch(r"-?\d{1,99}", text) else text for name, _, text in pairs}
    given = validate(PortMap, {"parameters": values}, "--parameter")
    with selected([block]) as selection:
        design = selection.design(preset, overrides)
        _, found, notes = read_design(options, top_of(options, given), given.parameter_literals, ["verilator"])
        draft = draft_for(selection.only, design, top, found, values)
    text = "\n".join(draft.lines) + "\n"
    if output is not None:
        write_text(output, text)
    return PortMapDraft(text, None if output is None else Path(output), draft.to_do, notes)
