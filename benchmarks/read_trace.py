"""CPU time and peak memory of reading a made-up trace of a million requests, in each layout."""

import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

from bit2rack.system_model.workloads.traces import read_trace

REQUESTS = 1_000_000
AZURE = "TIMESTAMP,ContextTokens,GeneratedTokens\n"
LAYOUTS = {
    "Azure": (AZURE, "{date}+00:00,{tokens},200\n"),
    "Azure, US dates": (AZURE, "{date:%m/%d/%Y %I:%M:%S.%f %p},{tokens},200\n"),
    "plain": ("arrival_s,input,output\n", "{ms}e-3,{tokens},200\n"),
    "Mooncake": ("", '{{"timestamp": {ms}, "input_length": {tokens}, "output_length": 200, "hash_ids": [0, {ms}]}}\n'),
}


def measure(path: Path) -> str:
    start_s = time.process_time()
    requests = len(read_trace(path))
    cpu_s = time.process_time() - start_s
    peak_mb = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return f"{requests:,} requests in {cpu_s:.1f} CPU s, {peak_mb:.0f} MB"


def main() -> None:
    start = datetime(2024, 5, 20)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace")
        for name, (header, line) in LAYOUTS.items():
            with path.open("w") as file:
                file.write(header)
                for ms in range(0, 37 * REQUESTS, 37):
                    file.write(line.format(ms=ms, date=start + timedelta(milliseconds=ms), tokens=600 + ms % 8000))
            with ProcessPoolExecutor(1) as fresh:
                print(f"{name}: {fresh.submit(measure, path).result()}", flush=True)


if __name__ == "__main__":
    main()
