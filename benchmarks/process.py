"""Timing a whole process."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

BIT2RACK = Path(sys.executable).with_name("bit2rack")


class Run(NamedTuple):
    cpu_s: float
    megabytes: float
    out: str
    err: str


def run(program: Path, *arguments: str | Path) -> Run:
    # An installed package has its bytecode, so a checkout may keep its own.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryDirectory() as folder:
        out, err = Path(folder, "out"), Path(folder, "err")
        with out.open("w") as out_file, err.open("w") as err_file:
            command = [program.absolute(), *arguments]
            child = subprocess.Popen(command, cwd=folder, env=environment, stdout=out_file, stderr=err_file)
            _, status, usage = os.wait4(child.pid, 0)
        if status:
            sys.exit(f"{program} failed:\n{err.read_text()[-2000:]}")
        return Run(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, out.read_text(), err.read_text())
