"""Where a run's logs and waves are kept. They come from the worker as data."""

import gzip
from dataclasses import replace
from pathlib import Path

from ...common.files import PathLike, replacing
from ..sim.cache import digest
from ..sim.kept_logs import logs_folder
from .results import Run
from .run import RunReport


def with_files_kept(report: RunReport, name: str, logs: PathLike | None, waves: PathLike | None) -> Run:
    """Write the report's files under `name`, and return its run with their paths."""
    run = report.run
    # Every command shares the cache, so there the name also says which run it was.
    log = Path(logs, name) if logs else logs_folder() / f"{name}-{digest(run.rerun, run.tests, Path.cwd())[:8]}"
    paths = {
        "log": Path(f"{log}.log"),
        "transaction_log": Path(f"{log}.transactions.log"),
        "waves": Path(waves or "", f"{name}.vcd"),
    }
    for key, gzipped in report.gzipped.items():
        with replacing(paths[key]) as file:
            file.write(gzip.decompress(gzipped))
    return replace(run, **{key: paths[key].absolute() for key in report.gzipped})
