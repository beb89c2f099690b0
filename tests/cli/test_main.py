"""What the command does around any of its subcommands."""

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
