"""The figure that docs/architecture/accuracy.md leads with can be reproduced."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def blind_cells(text):
    """The measured and the blind step of each of Rubin's rows."""
    rows = [line.split(" | ") for line in text.splitlines() if line.startswith("| Rubin | ")]
    return [(row[2], row[3]) for row in rows]


def test_the_blind_prediction_is_within_8_percent_and_as_the_page_shows_it(shared):
    if subprocess.run(["git", "-C", ROOT, "cat-file", "-e", "30af055"], capture_output=True).returncode:
        pytest.skip("this copy lacks the commit that made the prediction")
    command = [sys.executable, ROOT / "benchmarks/checks.py", shared, "training"]
    cells = blind_cells(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    assert len(cells) == 3
    assert [float(blind.split()[0]) for _, blind in cells] == pytest.approx([float(s) for s, _ in cells], rel=0.08)
    assert cells == blind_cells((ROOT / "docs/architecture/accuracy.md").read_text())[:3]
