"""A 72-GPU DeepSeek sweep beside aiconfigurator's, each timed as a whole process.

sweep.py AICONFIGURATOR
"""

import json
import re
import sys
from pathlib import Path
from statistics import median

from process import BIT2RACK, run

REQUIRED_RATIO = 50
MOST_MEGABYTES = 1000
# DeepSeek-V3.1 and R1 are the same network.
OURS = "sweep --model deepseek-r1 --dtype nvfp4 --system gb200-nvl72 --gpus 72 --max-ttft-ms 2000 --max-tpot-ms 20"
THEIRS = "cli default --model-path nvidia/DeepSeek-V3.1-NVFP4 --system gb200 --total-gpus 72 --ttft 2000 --tpot 20"
LENGTHS = "--isl 8192 --osl 1024"


def main(peer: str) -> int:
    ours = [run(BIT2RACK, *f"{OURS} {LENGTHS} --json".split()) for _ in range(5)]
    theirs = run(Path(peer), *f"{THEIRS} {LENGTHS}".split())
    cpu_s, megabytes = median(each.cpu_s for each in ours), max(each.megabytes for each in ours)
    evaluated = json.loads(ours[0].out)["evaluated"]
    reported = sum(map(int, re.findall(r"completed with (\d+) results", theirs.out + theirs.err)))
    print(f"bit2rack        {cpu_s:6.2f} CPU-s {megabytes:6.0f} MB {evaluated:7,} deployments (median of 5 runs)")
    print(f"aiconfigurator  {theirs.cpu_s:6.2f} CPU-s {theirs.megabytes:6.0f} MB {reported:7,} results")
    print(f"{theirs.cpu_s / cpu_s:.0f}x faster")
    return not (theirs.cpu_s / cpu_s >= REQUIRED_RATIO and evaluated >= reported > 0 and megabytes < MOST_MEGABYTES)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
