"""A 72-GPU DeepSeek sweep beside aiconfigurator's, each timed as a whole process.

sweep.py AICONFIGURATOR
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

REQUIRED_RATIO = 30
MOST_MEGABYTES = 1000
# DeepSeek-V3.1 and R1 are the same network.
OURS = "sweep --model deepseek-r1 --dtype nvfp4 --system gb200-nvl72 --gpus 72 --max-ttft-ms 2000 --max-tpot-ms 20"
THEIRS = "cli default --model-path nvidia/DeepSeek-V3.1-NVFP4 --system gb200 --total-gpus 72 --ttft 2000 --tpot 20"
LENGTHS = "--isl 8192 --osl 1024"


class Run(NamedTuple):
    cpu_s: float
    megabytes: float
    printed: str


def run(program: Path, arguments: str) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        command = [program.absolute(), *arguments.split(), *LENGTHS.split()]
        child = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        printed = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{program} failed:\n{printed[-2000:]}")
    return Run(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, printed)


def main(peer: str) -> int:
    ours = [run(Path(sys.executable).with_name("bit2rack"), OURS + " --json") for _ in range(5)]
    theirs = run(Path(peer), THEIRS)
    cpu_s, megabytes = median(each.cpu_s for each in ours), max(each.megabytes for each in ours)
    evaluated = json.loads(ours[0].printed)["evaluated"]
    reported = sum(map(int, re.findall(r"completed with (\d+) results", theirs.printed)))
    print(f"bit2rack        {cpu_s:6.2f} CPU-s {megabytes:6.0f} MB {evaluated:7,} deployments (median of 5 runs)")
    print(f"aiconfigurator  {theirs.cpu_s:6.2f} CPU-s {theirs.megabytes:6.0f} MB {reported:7,} results")
    print(f"{theirs.cpu_s / cpu_s:.0f}x faster")
    return not (theirs.cpu_s / cpu_s >= REQUIRED_RATIO and evaluated >= reported > 0 and megabytes < MOST_MEGABYTES)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
