"""What users stored with a release opens whole. The files in `stored/` are of that time, and are never edited."""

import json
import re
import tomllib
from pathlib import Path

import pytest
from pydantic_core import to_json

import bit2rack
from bit2rack.cli.report.signoff_files import read_signoff
from bit2rack.cli.report.verification_file import given_verification
from bit2rack.common.blocks_file import load_blocks
from bit2rack.system_model.constants.calibration_file import load_calibration
from bit2rack.system_model.constants.fitted import Fitted
from bit2rack.system_model.hardware.catalog import load_system
from bit2rack.tb.user_rtl.port_map import load_port_map

STORED = Path(__file__).with_name("stored")
COMPRESSOR = Path(__file__).parents[2] / "examples/compressor/compressor.sv"


def leaves(value, path=()):
    if isinstance(value, list) and value:
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {path: value}
    return {place: leaf for key, item in value.items() for place, leaf in leaves(item, (*path, key)).items()}


def assert_whole(stored, loaded):
    wanted, found = leaves(stored), leaves(loaded.model_dump(mode="json"))
    wanted.pop(("version",), None)
    assert wanted
    assert {path: found.get(path, "lost") for path in wanted} == wanted


@pytest.mark.parametrize("name", ["blocks-v1.json", "blocks-user-rtl-v1.json"])
def test_blocks_files_open_whole(name):
    assert_whole(json.loads((STORED / name).read_text()), load_blocks(STORED / name))


def test_blocks_files_reach_the_rack():
    """The first was measured with half of Rubin's FP4 K."""
    halved, shipped = (bit2rack.system(blocks=blocks) for blocks in (STORED / "blocks-v1.json", None))
    assert halved.dense_pflops_per_gpu["nvfp4"] == pytest.approx(shipped.dense_pflops_per_gpu["nvfp4"] / 2)
    assert bit2rack.estimate(blocks=STORED / "blocks-v1.json").ttft_ms > bit2rack.estimate().ttft_ms
    own = bit2rack.estimate(blocks=STORED / "blocks-user-rtl-v1.json", sparse_attention=True)
    assert any("your own design, compressor" in note for note in own.notes)


def test_a_system_file_opens_whole():
    path = STORED / "system-v1.toml"
    tables = {
        title: {key: entry["value"] if isinstance(entry, dict) else entry for key, entry in table.items()}
        for title, table in tomllib.loads(path.read_text()).items()
        if isinstance(table, dict)
    }
    assert_whole(tables, load_system(path).parts)
    summary = bit2rack.system(path)
    assert (summary.description, summary.gpus) == ("A stored rack", 40)
    assert vars(summary.figures["gpu.sms"]) == tomllib.loads(path.read_text())["gpu"]["sms"]
    assert bit2rack.estimate(model="llama-3.1-8b", system=path, prefill_workers=1).pools.prefill_gpu == "Stored prefill"


def test_a_calibration_opens_whole_and_every_constant_is_read_or_named():
    path = STORED / "calibration-v1.json"
    stored, calibration = json.loads(path.read_text()), load_calibration(path)
    assert_whole(stored, calibration.file)
    result = bit2rack.estimate(calibration=path)
    assert result.tpot_ms == pytest.approx(13.68, rel=0.15)  # what the release answered with this file
    (note,) = [note for note in result.notes if "no longer apply" in note]
    assert bit2rack.train(model="llama-3.1-8b", tp=1, calibration=path).step_s > 0

    kinds, unseen = {}, [Fitted]
    while unseen:
        kind = unseen.pop()
        kinds[getattr(kind, "family", None)] = kind
        unseen += kind.__subclasses__()
    for name, owners in stored["constants"].items():
        family, _, variant = name.partition(".")
        for owner, values in owners.items():
            used = vars(calibration.get(kinds[family], owner, variant))
            for constant, value in values.items():
                is_named = re.search(rf" {family}\.{constant}[,.]", note) is not None
                assert used.get(constant) == (None if is_named else value)


def test_a_port_map_opens_whole_and_joins_its_design():
    path = STORED / "ports-v1.toml"
    assert_whole(tomllib.loads(path.read_text()), load_port_map(path))
    result = bit2rack.verify(
        "sparse_compressor", rtl=[COMPRESSOR], top="compressor", port_map=path, sim="icarus", test="directed"
    )
    assert (result.passed, result.failed) == (1, 0)


def test_stored_results_of_the_benches_still_open_in_the_report():
    folder = STORED / "signoff"
    signoff = read_signoff(folder)
    for name, result in {
        "coverage": signoff.coverage,
        "mutate": signoff.mutation,
        "synth": signoff.synthesis,
        "soak": signoff.soak,
    }.items():
        assert (
            leaves(json.loads((folder / f"{name}.json").read_text())).items()
            <= leaves(json.loads(to_json(result))).items()
        )
    assert [run.block for run in given_verification(folder / "soak.json").runs] == ["sparse_decompressor"]
