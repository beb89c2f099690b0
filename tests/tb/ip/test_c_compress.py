"""The C model's compressor, against the golden model."""

import numpy as np
import pytest

from bit2rack.common.formats import FORMATS
from bit2rack.common.parameters.attention import COMPRESSIBLE_FORMATS, COMPRESSION_MODES
from bit2rack.golden.sparse_compressor import compress, row_maximum
from bit2rack.tb.benches.sparse_compressor.bench import corner_codes

pytestmark = pytest.mark.usefixtures("no_undefined_behaviour")

LENGTH = 4096


@pytest.fixture(scope="module")
def model(c_model):
    return c_model("sparse_compressor")


def random_row(fmt):
    rng = np.random.default_rng(0)
    codes = rng.integers(1 << fmt.bits, size=LENGTH)
    codes = np.where(rng.random(LENGTH) < 0.5, rng.choice(corner_codes(fmt), LENGTH), codes)
    return codes.astype(np.uint32), (rng.random(LENGTH) < 0.3).astype(np.uint32)


@pytest.mark.parametrize("name", COMPRESSIBLE_FORMATS)
def test_every_mode_equals_golden(model, name):
    codes, masked = random_row(FORMATS[name])
    for mode in COMPRESSION_MODES:
        outputs = [np.zeros(LENGTH // share, np.uint32) for share in (2, 4, 2)]
        assert model.call("compress", name, mode, LENGTH, codes, masked, *outputs) == model["ok"]
        expected = compress(codes, FORMATS[name], mode, masked)
        for got, wanted in zip(outputs, (expected.values, expected.metadata, expected.masked), strict=True):
            assert (got == wanted).all(), mode


@pytest.mark.parametrize("name", COMPRESSIBLE_FORMATS)
def test_the_row_maximum_equals_golden(model, name):
    """The rows are short, so that some are wholly masked, and some hold only zeros or negative numbers."""
    rows, masks = (array[:1500].reshape(-1, 3) for array in random_row(FORMATS[name]))
    maximum = np.zeros(1, np.uint32)
    for row, masked, expected in zip(rows, masks, row_maximum(rows, FORMATS[name], masks), strict=True):
        assert (model.call("row_maximum", name, 3, row, masked, maximum), maximum[0]) == (model["ok"], expected)


def test_a_bad_argument_gives_its_status(model):
    good = {"format": "e2m3", "mode": "max", "n": 4, "values": [0] * 4, "masked": [0] * 4}
    good |= {"kept": [0, 0], "metadata": [0], "kept_masked": [0, 0]}
    bad = {
        "ok": [{}],
        "null_pointer": [{name: None} for name in list(good)[3:]],
        "bad_format": [{"format": name} for name in ("no_scale", "e2m1", "tf32", "ue8m0", 99)],
        "bad_mode": [{"mode": -1}, {"mode": 4}],
        "bad_length": [{"n": n} for n in (0, 3, LENGTH + 4)],
        "bad_code": [{"values": [0, 0, 0, 64]}, {"masked": [0, 0, 0, 2]}],
    }
    for status, cases in bad.items():
        for changes in cases:
            assert model.call("compress", *(good | changes).values()) == model[status], changes
    assert model.call("row_maximum", "e2m3", 1, [64], [0], [0]) == model["bad_code"]
    assert model.call("row_maximum", "e2m3", 1, [0], [0], None) == model["null_pointer"]
