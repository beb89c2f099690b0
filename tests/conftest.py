import gc
import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from bit2rack.cli.main import run

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]


def pytest_configure(config):
    config.addinivalue_line("markers", "first: a long test, or one that makes a large build which others share")


def pytest_collection_modifyitems(items):
    """Long tests start first, so that the run doesn't end with one worker busy and the others idle."""
    items.sort(key=lambda item: item.get_closest_marker("first") is None)


def pytest_collection_finish():
    """What the imports and the collection made lives to the end, so scanning it for garbage is wasted."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's data beside the checkout (see docs/reference/data.md)."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        if os.environ.get("BIT2RACK_REQUIRE_DATA"):
            pytest.fail(f"BIT2RACK_REQUIRE_DATA is set, but there is no {folder}")
        pytest.skip("needs the reference data in ../shared; see docs/reference/data.md")
    return folder


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def assert_refused(self, *causes):
        """Bad input: status 2, nothing on standard output, and one line that names the cause."""
        assert (self.status, self.out) == (2, "")
        assert len(self.err.splitlines()) == 1, self.err
        for cause in causes:
            assert cause in self.err


@pytest.fixture
def cli(capsys):
    def invoke(*arguments):
        status = run([str(argument) for argument in arguments])
        return Outcome(status, *capsys.readouterr())

    return invoke
