"""CPU time and peak memory of reading a made-up trace of a million requests, in each layout."""

import sys
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

from process import run

REQUESTS = 1_000_000
READ = "import sys, bit2rack.system_model.workloads.traces as t; print(len(t.read_trace(sys.argv[1]).sessions))"
AZURE = "TIMESTAMP,ContextTokens,GeneratedTokens\n"
LAYOUTS = {
    "Azure": (AZURE, "{date}+00:00,{tokens},200\n"),
    "Azure, US dates": (AZURE, "{date:%m/%d/%Y %I:%M:%S.%f %p},{tokens},200\n"),
    "plain": ("arrival_s,input,output\n", "{ms}e-3,{tokens},200\n"),
    "Mooncake": ("", '{{"timestamp": {ms}, "input_length": {tokens}, "output_length": 200, "hash_ids": [0, {ms}]}}\n'),
}


def main() -> None:
    start = datetime(2024, 5, 20)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace")
        for name, (header, line) in LAYOUTS.items():
            with path.open("w") as file:
                file.write(header)
                for ms in range(0, 37 * REQUESTS, 37):
                    file.write(line.format(ms=ms, date=start + timedelta(milliseconds=ms), tokens=600 + ms % 8000))
            done = run(Path(sys.executable), "-c", READ, path)
            print(f"{name}: {int(done.out):,} requests in {done.cpu_s:.1f} CPU s, {done.megabytes:.0f} MB", flush=True)


if __name__ == "__main__":
    main()
