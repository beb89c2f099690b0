"""The function that predicts a build's beats, against the golden model under the bench's own stimulus."""

import ctypes
import re
import subprocess
from collections import defaultdict

import numpy as np
import pytest

from bit2rack.common.parameters.attention import COMPRESSIBLE_FORMATS
from bit2rack.common.presets import PRESETS, Design, overrides_for
from bit2rack.rtl.toolkit.ports import stream_ports
from bit2rack.tb.catalog import bench_for
from bit2rack.tb.sim.payload import pack_beat, unpack_beat

pytestmark = pytest.mark.usefixtures("no_undefined_behaviour")

SMALL = {"rows": 2, "cols": 3}
EVERYDAY = [
    ("rubin", "nvfp4_mac", {"scale": "all", "k": 96}),
    ("rubin", "tensor_core", SMALL | {"family": "fp8", "sparse": True, "fused": True}),
    ("rubin", "exp_unit", {"lanes": 2}),
    ("rubin", "sparse_compressor", {"lanes": 12, "format": "e3m2"}),
]
ALL_BUILDS = [
    *((preset, block, {}) for preset in PRESETS for block in ("nvfp4_mac", "exp_unit") if block in PRESETS[preset]),
    *(("rubin", "nvfp4_mac", {"scale": scale, "fused": True}) for scale in ("ue4m3", "ue8m0", "ue5m3", "ue5m3x32")),
    *(("rubin", "sparse_compressor", {"format": name}) for name in COMPRESSIBLE_FORMATS),
    *(
        (preset, "tensor_core", SMALL | {"family": build.family, "sparse": build.sparse})
        for preset in PRESETS
        for build in PRESETS[preset]["tensor_core"].variants()
    ),
    *(("rubin", "tensor_core", SMALL | {"profile": name, "family": "16bit"}) for name in ("volta", "ampere")),
    ("rubin", "tensor_core", SMALL | {"profile": "ada", "family": "fp8"}),
    ("rubin", "tensor_core", SMALL | {"fp4_scale": "all", "sparse": True, "fp4_sparsity": "pairs", "fused": True}),
    ("rubin", "tensor_core", {"rows": 1, "cols": 16, "family": "lut3", "k_fp8": 128}),
    ("rubin", "tensor_core", {"rows": 1, "cols": 12, "family": "lut3", "k_fp8": 32}),
    ("rubin", "tensor_core", {"rows": 32, "cols": 1, "family": "tf32", "sparse": True}),
    ("rubin", "tensor_core", {}),
]


class Build:
    def __init__(self, c_model, preset, block, settings):
        self.model = c_model(block, settings, preset=preset)
        self.bench = bench_for(Design.of(preset, overrides_for(block, settings)), block, full_size=True)
        self.ports = stream_ports(self.bench.block())
        self.states = defaultdict(lambda: np.zeros(self.model["state_words"], np.uint32))

    def tdata(self, stream, beat):
        record = pack_beat(self.ports[stream], beat)[: self.ports[stream].signals[0].bytes]
        return np.frombuffer(record + bytes(-len(record) % 4), "<u4").copy()

    def predict(self, beat):
        s_tdata, m_tdata = self.tdata("i", beat), np.full(self.model["m_tdata_words"], 0xFFFFFFFF, np.uint32)
        assert len(s_tdata) == self.model["s_tdata_words"]
        if spare := self.ports["i"].signals[0].bits % 32:
            s_tdata[-1] |= 0xFFFFFFFF << spare & 0xFFFFFFFF
        if "STATE_WORDS" not in self.model.constants:
            return self.model.call("beat", s_tdata, m_tdata), m_tdata
        return self.model.call("beat", self.states[beat.get("id")], s_tdata, int(beat["last"]), m_tdata), m_tdata

    def compare(self, stimulus):
        checker, compared = self.bench.checker(), 0
        self.states.clear()
        for given in stimulus.beats["i"]:
            beat = unpack_beat(self.ports["i"], pack_beat(self.ports["i"], given))
            status, m_tdata = self.predict(beat)
            assert status == self.model["ok"]
            for _, expected in checker.model("i", beat):
                assert (m_tdata == self.tdata("o", expected)).all(), f"result {compared}"
                compared += 1
        assert compared == stimulus.results > 0


@pytest.fixture(scope="module")
def everyday(c_model):
    return {block: Build(c_model, preset, block, settings) for preset, block, settings in EVERYDAY}


@pytest.mark.parametrize("block", [block for _, block, _ in EVERYDAY])
def test_random_beats_equal_golden(everyday, block):
    build = everyday[block]
    build.compare(build.bench.random(np.random.default_rng(1), 30))


@pytest.mark.signoff
@pytest.mark.parametrize(("preset", "block", "settings"), ALL_BUILDS, ids=str)
def test_every_kind_of_build_equals_golden(c_model, preset, block, settings):
    build = Build(c_model, preset, block, settings)
    build.compare(build.bench.directed())
    build.compare(build.bench.random(np.random.default_rng(2), 150))


@pytest.mark.parametrize(
    ("block", "field", "index"),
    [("nvfp4_mac", "scale_format", 5), ("exp_unit", "format", 3), ("tensor_core", "b_format", 5)],
)
def test_a_format_field_past_its_list_is_an_error(everyday, block, field, index):
    build = everyday[block]
    beat = build.bench.random(np.random.default_rng(1), 1).beats["i"][0]
    assert build.predict(beat | {field: index})[0] == build.model["bad_format"]


def test_a_change_of_format_within_a_tile_is_an_error_that_leaves_the_state_alone(everyday):
    build = everyday["tensor_core"]
    build.states.clear()
    beat = build.bench.random(np.random.default_rng(1), 1).beats["i"][0] | {"id": 0, "last": 0, "a_format": 0}
    assert build.predict(beat)[0] == build.model["ok"]
    before = build.states[0].copy()
    assert build.predict(beat | {"a_format": 1})[0] == build.model["format_changed"]
    assert (build.states[0] == before).all()


def test_each_status_has_its_own_text(everyday):
    model = everyday["exp_unit"].model
    model.library.bit2rack_exp_unit_status_text.restype = ctypes.c_char_p
    assert len({model.call("status_text", status) for status in range(-1, model["format_changed"] + 1)}) == 11


@pytest.mark.signoff
def test_the_c_has_only_prefixed_symbols_no_variables_and_no_floats(everyday):
    for build in everyday.values():
        result = build.model.result
        folder, text = result.core.parent, re.sub("//.*", "", "".join(path.read_text() for path in result.dpi[1:]))
        assert set(re.findall(r"#include <(.*)>", text)) == {"stddef.h", "stdint.h", "string.h"}
        assert not re.search(r"\b(float|double)\b|\d\.\d", text)
        subprocess.run(["gcc", "-c", "-o", "model.o", result.dpi[1]], cwd=folder, check=True)
        symbols = re.findall(r" (\w) (\S+)", subprocess.check_output(["nm", "model.o"], cwd=folder, text=True))
        assert {kind for kind, _ in symbols} <= set("TtrU")
        assert all(name.startswith(f"{result.top}_") for kind, name in symbols if kind == "T")
