import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bit2rack import CheckFailed
from bit2rack.common.presets import Design
from bit2rack.golden.tensor_core import compute
from bit2rack.rtl.toolkit.ports import Field, StreamPort
from bit2rack.tb.benches.matrix_stimulus import FLAVOURS, random_product
from bit2rack.tb.catalog import bench_for
from bit2rack.tb.sim.bulk import Traffic, run_bulk
from bit2rack.tb.sim.payload import pack, pack_beat, unpack, unpack_beat

BENCH = bench_for(Design.of(), "nvfp4_mac")


@given(
    st.lists(st.tuples(st.sampled_from([1, 3, 4, 8, 13, 16, 32, 40, 64]), st.integers(1, 4)), min_size=1, max_size=5)
)
def test_packing_puts_each_element_at_its_bit(layout):
    rng, fields, beats, word, offset = np.random.default_rng(0), [], {}, 0, 0
    for n, (bits, length) in enumerate(layout):
        fields.append(Field(f"f{n}", offset, bits, (length,)))
        beats[f"f{n}"] = rng.integers(0, 1 << bits, (1, length), dtype=np.uint64)
        for value in beats[f"f{n}"][0]:
            word, offset = word | int(value) << offset, offset + bits
    port = StreamPort("i", True, tuple(fields), offset)
    records = pack(port, beats, 1)
    assert int.from_bytes(records.tobytes(), "little") == word
    assert all(np.array_equal(values, beats[name]) for name, values in unpack(port, records).items())
    beat = {name: values[0] for name, values in beats.items()}
    assert pack_beat(port, beat) == records.tobytes()
    assert all(np.array_equal(unpack_beat(port, records.tobytes())[name], value) for name, value in beat.items())


@pytest.mark.parametrize(("simulator", "side"), [("verilator", 12), ("icarus", 1)])
def test_every_flavour_survives_gaps_and_backpressure(simulator, side):
    rng, datapath = np.random.default_rng(3), BENCH.parameters.datapath
    products = [random_product(rng, datapath, (side, side, 128), flavour=f) for f in FLAVOURS * (2 * side)]
    expected = np.concatenate([compute(product, datapath).reshape(-1) for product in products])
    result = run_bulk(
        BENCH.verilog(), {"i": map(BENCH.beats, products)}, {"o": len(expected)},
        simulator=simulator, traffic=Traffic(idle=0.3, stall=0.5, seed=5),
    )  # fmt: skip
    assert np.array_equal(result.outputs["o"]["d"], expected)
    assert result.cycles > 1.5 * len(expected)


def test_a_missing_result_is_an_error():
    with pytest.raises(CheckFailed, match="moved 0 beats on m_axis, not 1"):
        run_bulk(BENCH.verilog(), {}, {"o": 1})
