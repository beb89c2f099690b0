"""The set `measured`: every file that is made from aiconfigurator's wheel."""

import re
from collections.abc import Iterator
from itertools import chain
from zipfile import ZipFile

from .kernel_tables import kernel_tables
from .serving_tables import serving_tables
from .sources import MODEL_CONFIGS, TIMINGS

_CONFIG = re.compile(r"aiconfigurator_core/model_configs/(\w[\w.-]*?)_((?:hf_quant_)?config\.json)")
_CHANGES = """bit2rack converted these tables. It renamed columns and labels, turned milliseconds into microseconds and
elements into bytes, relabelled gpt-oss's dtypes from its config, filled a missing dtype with bf16, and inferred
length_spread from each run's source. The licence's text is at https://www.apache.org/licenses/LICENSE-2.0.
"""


def convert(wheel: ZipFile) -> tuple[dict[str, bytes], list[str]]:
    """The files by their paths below the user's folder, and notes on the rows that were left out."""
    files = {f"models/{model}/{name}": content for model, name, content in _model_files(wheel)}
    configs = {path.split("/")[1]: content for path, content in files.items() if path.endswith("/config.json")}
    notes = []
    for table in chain(kernel_tables(wheel), serving_tables(wheel, configs)):
        files[f"measured/{table.name}.csv"] = table.content
        notes += [
            f"{table.name}.csv leaves out {rows:,} rows: {reason}." for reason, rows in table.left_out.items() if rows
        ]
    files["measured/NOTICE-aiconfigurator.txt"] = TIMINGS.notice("\n".join([_CHANGES, *notes]))
    files["models/NOTICE-aiconfigurator.txt"] = MODEL_CONFIGS.notice(
        "The files' contents are unchanged. The folder ORG--NAME is the model ORG/NAME, whose page has its licence."
    )
    return files, notes


def _model_files(wheel: ZipFile) -> Iterator[tuple[str, str, bytes]]:
    for member in wheel.namelist():
        if found := _CONFIG.fullmatch(member):
            yield found[1], found[2], wheel.read(member)
