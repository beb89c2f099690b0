"""A system's figure in the wrong unit is refused, or gets a warning."""

from pathlib import Path

import pytest

import bit2rack
from bit2rack.system_model.hardware.catalog import load_system, system_names
from bit2rack.system_model.hardware.plausibility import system_warnings

STORED = Path(__file__).parents[1] / "released/stored/system-v1.toml"


@pytest.mark.parametrize("name", [*system_names(), STORED], ids=lambda name: Path(name).stem)
def test_real_figures_get_no_warning(name):
    unread = ["rack.host_gb_per_s", "gpu.operand_feed_factor"]  # that file sets keys that nothing reads
    expected = unread if name == STORED else []
    assert [note.split()[0] for note in system_warnings(load_system(name))] == expected


@pytest.mark.parametrize("factor", [1e-3, 1e3, 1e9])
def test_every_figure_in_another_unit_is_caught(system_file, factor):
    tables = load_system("vr-nvl144-cpx").parts.model_dump(exclude={"published"}, exclude_none=True)
    for title, table in tables.items():
        for key, value in table.items():
            if isinstance(value, str):
                continue
            wrong = type(value)(value * factor)
            try:
                said = system_warnings(load_system(system_file(f'extends = "vr-nvl144-cpx"\n{title}.{key} = {wrong}')))
            except bit2rack.InputError as error:
                said = [str(error)]
            assert any(f"{title}.{key}" in each or "must hold" in each for each in said), key


@pytest.mark.parametrize(
    ("command", "options"),
    [
        (bit2rack.estimate, {}),
        (bit2rack.sweep, {"gpus": 1}),
        (bit2rack.train, {"gpus": 8, "tp": 1}),
        (bit2rack.serve_trace, {"trace": "poisson:requests=2", "gpus": 1}),
    ],
)
def test_the_warning_reaches_each_answer(system_file, command, options):
    path = system_file('extends = "h100"\n[gpu]\nclock_ghz = 1830')
    for result in (command(model="llama-3.1-8b", system=path, **options), bit2rack.system(path)):
        assert any("gpu.clock_ghz is 1,830" in note and "did you mean 1.83?" in note for note in result.notes)
