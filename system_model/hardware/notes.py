"""All that an answer says of the user's system files and blocks file."""

from ...common.blocks_file import BlocksFile
from .given_figures import replacement_notes
from .plausibility import system_warnings
from .schema import System


def hardware_notes(blocks: BlocksFile | None, *systems: System) -> list[str]:
    notes = (note for each in systems for note in (*system_warnings(each, blocks), *replacement_notes(each, blocks)))
    return list(dict.fromkeys(notes))
