from itertools import product

import numpy as np
import pytest

from bit2rack import verify
from bit2rack.common.formats import FORMATS
from bit2rack.common.parameters.attention import COMPRESSIBLE_FORMATS, COMPRESSION_MODES, SparseParameters
from bit2rack.common.parameters.matrix import TensorCoreParameters
from bit2rack.golden.numbers import decode, encode
from bit2rack.golden.operands import Operand
from bit2rack.golden.sparse_compressor import compress, row_maximum
from bit2rack.golden.sparse_decompressor import decompress
from bit2rack.golden.sparsity import valid_metadata
from bit2rack.golden.tensor_core import Product
from bit2rack.rtl.sparse_compressor import SparseCompressor
from bit2rack.rtl.sparse_decompressor import SparseDecompressor
from bit2rack.tb.benches.sparse_compressor.bench import corner_codes
from bit2rack.tb.numerics.products import on_tensor_core
from bit2rack.tb.sim.bulk import run_bulk
from bit2rack.tb.sim.verilog import to_verilog


def run(block, beats, simulator):
    count = len(beats["values"])
    result = run_bulk(
        to_verilog(block, "sparse"), {"i": [beats]}, {"o": count}, simulator=simulator, about_cycles=count
    )
    assert np.ptp(result.handshakes["o"]) == count - 1  # a beat every cycle
    return result.outputs["o"]


@pytest.mark.parametrize("name", COMPRESSIBLE_FORMATS)
def test_every_ordering_of_four_corners_under_every_mask_equals_golden(name):
    fmt, block = FORMATS[name], SparseCompressor(SparseParameters(lanes=4, format=name))
    corners = corner_codes(fmt)
    groups = np.array(list(product(corners, repeat=4)))
    # Every mask meets every ordering of -0, +0, and the last two corners, which are NaNs if the format has any.
    few = np.array(list(product(corners[[0, 1, -2, -1]], repeat=4)))
    masks = np.array(list(product((0, 1), repeat=4)))
    values = np.concatenate([groups, few.repeat(len(masks), axis=0)])
    masked = np.concatenate([np.zeros_like(groups), np.tile(masks, (len(few), 1))])
    for index, mode in enumerate(COMPRESSION_MODES):
        got = run(block, {"values": values, "masked": masked, "mode": index, "last": 1}, "verilator")
        assert valid_metadata(got["metadata"]).all()
        for field, expected in vars(compress(values, fmt, mode, masked)).items():
            assert np.array_equal(got[field], expected), (mode, field)
        assert np.array_equal(got["maximum"], row_maximum(values, fmt, masked))


@pytest.mark.parametrize(("name", "family"), [("bf16", "16bit"), ("e3m2", "fp8")])
def test_its_output_feeds_the_sparse_tensor_core_and_the_decompressor_unchanged(name, family):
    fmt, core = FORMATS[name], TensorCoreParameters(rows=2, cols=2, family=family, sparse=True)
    parameters, rng = SparseParameters(lanes=core.k, format=name), np.random.default_rng(0)
    a, b = encode(rng.integers(-4, 5, (2, 4, core.k)), fmt)  # small integers, so that every sum is exact
    masked = rng.random(a.shape) < 0.4
    got = run(SparseCompressor(parameters), {"values": a, "masked": masked, "mode": 0, "last": 1}, "icarus")

    expected = compress(a, fmt, "max", masked)
    pruned = decompress(expected.values, expected.metadata)
    assert np.array_equal(run(SparseDecompressor(parameters), got, "icarus")["values"], pruned)
    sparse = Product.of(Operand(got["values"][None], fmt, metadata=got["metadata"][None]), Operand(b[None], fmt))
    d = on_tensor_core(sparse, core, "icarus").d[0]
    assert np.array_equal(decode(d, FORMATS["fp32"]), decode(pruned, fmt) @ decode(b, fmt).T)


@pytest.mark.parametrize("block", ["sparse_compressor", "sparse_decompressor"])
def test_an_odd_width_of_fp6_ignores_the_spare_bits(block):
    result = verify(block, sim="icarus", test="reset*", overrides={f"{block}.lanes": 20, f"{block}.format": "e2m3"})
    assert (result.passed, [run.failure for run in result.runs if not run.passed]) == (1, [])
