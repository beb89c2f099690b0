"""What the command does around any of its subcommands."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

COMMAND = Path(sys.executable).with_name("bit2rack")


def test_the_version_is_the_packages(cli):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    outcome = cli("--version")
    assert (outcome.status, outcome.out) == (0, f"bit2rack {project['version']}\n")


@pytest.mark.parametrize("arguments", ["system b200", "system b200 --json", "verify --help"])
def test_a_full_standard_output_is_one_message(arguments):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([COMMAND, *arguments.split()], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2
    assert done.stderr == "bit2rack: cannot write to standard output: No space left on device\n"


@pytest.mark.parametrize("flags", [["--json"], []])
def test_any_text_is_printed_under_an_ascii_locale(tmp_path, flags):
    (tmp_path / "é.csv").write_bytes("gpu,gpus,bytes\nb200,2,1000\nµ200,2,1000\n".encode())
    locale = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": ""}
    arguments = [COMMAND, "predict", "é.csv", "-o", "ü.csv", *flags]
    done = subprocess.run(arguments, cwd=tmp_path, env=locale, capture_output=True, encoding="utf-8")
    assert (done.returncode, done.stderr) == (1, "")
    if flags:
        result = json.loads(done.stdout)
        assert (tmp_path / result["output"]).samefile(tmp_path / "ü.csv")
        assert "µ200" in result["unanswered"]["3"]
    else:
        assert "µ200" in done.stdout
        assert "wrote ü.csv" in done.stdout
