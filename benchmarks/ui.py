"""How soon the page follows a control, in Chromium, beside the command that it shows. It fails on a missed target.

Each time runs from the control's input event to the first frame with the new figures and charts. No value repeats,
so none of the results that are timed is a kept one.
"""

import json
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import NamedTuple

from playwright.sync_api import Page, sync_playwright

COMMAND = Path(sys.executable).with_name("bit2rack")
_CHANGE_AND_WAIT = """async ([selector, value, panel]) => {
  const input = document.querySelector(selector), command = () => document.querySelector(`${panel} code`).textContent;
  const before = command(), start = performance.now();
  input.value = value;
  input.dispatchEvent(new Event("input", { bubbles: true }));
  const isDrawn = () => [...document.querySelectorAll("[data-figure]")].every((chart) => chart.querySelector("svg"));
  while (command() === before || !isDrawn()) await new Promise(requestAnimationFrame);
  await new Promise(requestAnimationFrame);
  return (performance.now() - start) / 1000;
}"""


class Case(NamedTuple):
    title: str
    view: str
    panel: str
    selector: str
    values: Sequence[float]
    target_s: float


CASES = (
    Case(
        "An estimate, after a block's slider", "blocks", "#estimate",
        "[data-name='tensor_core.fp4_macs_per_cycle'] [type=range]", (-1, -2, -3, 1, 2), 0.5,
    ),
    Case("An estimate, after a typed number", "blocks", "#estimate", "#concurrency", (8, 16, 24, 48, 64), 0.5),
    Case("Two frontiers", "frontier", "#frontier", "#isl", (2048, 4096, 8000, 12_000, 16_384), 5),
    Case("1,500 requests", "rack", "#rack", "[data-name=prefill_gpus] [type=range]", (16, 28, 32, 40, 48), 5),
)  # fmt: skip


def measure(page: Page, case: Case) -> bool:
    page.goto(case.view)
    times_s = []
    for value in case.values:
        page.wait_for_selector("body[data-state=done]")
        times_s.append(page.evaluate(_CHANGE_AND_WAIT, [case.selector, value, case.panel]))
    page.wait_for_selector("body[data-state=done]")
    start_s = perf_counter()
    for command in page.locator(f"{case.panel} code").all_text_contents():
        subprocess.run([COMMAND, *shlex.split(command)[1:]], check=True, capture_output=True)
    cells = (median(times_s), max(times_s), case.target_s, perf_counter() - start_s)
    print(f"| {case.title} | {' | '.join(f'{seconds:.2f}' for seconds in cells)} |", flush=True)
    return max(times_s) <= case.target_s


def main() -> None:
    serving = [COMMAND, "ui", "--port", "0", "--no-browser", "--json"]
    with subprocess.Popen(serving, stdout=subprocess.PIPE, text=True) as server, sync_playwright() as playwright:
        try:
            assert server.stdout
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
            page = browser.new_page(base_url=json.loads(server.stdout.readline())["url"])
            print("| Change | Median, s | Slowest, s | Target, s | Its commands in a shell, s |\n|---|---|---|---|---|")
            met = [measure(page, case) for case in CASES]
        finally:
            server.terminate()
    if not all(met):
        sys.exit("a target was missed")


if __name__ == "__main__":
    main()
