"""Every public function refuses an argument of the wrong type, and still takes numpy's scalars and paths."""

import inspect
import math
from decimal import Decimal
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import bit2rack
from bit2rack import InputError, block
from bit2rack.common.formats import BF16, E4M3
from bit2rack.golden.fast import compute_fast
from bit2rack.golden.numbers import decode, encode
from bit2rack.golden.operands import Operand
from bit2rack.golden.quantise.quantisers import cast, quantise_mx, quantise_nvfp4, quantise_per_tensor
from bit2rack.golden.quantise.tensors import Quantised, pack_nibbles, unpack_nibbles
from bit2rack.golden.sparse_compressor import compress, row_maximum
from bit2rack.golden.tensor_core import compute, mma

COMMANDS = [each for name in bit2rack.__all__ if inspect.isfunction(each := getattr(bit2rack, name))]
GOLDEN = [
    *(compute_fast, decode, encode, Operand, cast, quantise_mx, quantise_nvfp4, quantise_per_tensor, Quantised),
    *(pack_nibbles, unpack_nibbles, compress, row_maximum, compute, mma),
]
FOR_BLOCKS = [each for name in block.__all__ if inspect.isfunction(each := getattr(block, name))]
X = np.ones((2, 32), np.float32)


@pytest.mark.parametrize("function", COMMANDS + GOLDEN + FOR_BLOCKS, ids=lambda function: function.__name__)
def test_every_argument_of_every_public_function_is_checked(function):
    parameters = inspect.signature(function).parameters
    assert parameters
    for name, parameter in parameters.items():
        with pytest.raises(InputError, match=f"^{name} must be .*, not <object"):
            function(8, 2, object()) if parameter.kind is parameter.VAR_POSITIONAL else function(**{name: object()})


@pytest.mark.parametrize(
    ("function", "name", "values"),
    [
        (bit2rack.estimate, "isl", ["8", None, True, 2.5, math.nan, math.inf, [8], 8j, np.ones(2)]),
        (bit2rack.estimate, "acceptance", ["0.5", None, True, math.nan]),
        (bit2rack.gemm, "max_error", [10**400]),
        (bit2rack.estimate, "model", [3, None, b"llama-3.1-8b", "a\0b"]),
        (bit2rack.estimate, "queue", ["false", None, 2]),
        (bit2rack.estimate, "dtype", [8, ["fp8"]]),
        (bit2rack.verify, "blocks", [None, 3, ["tma", 3]]),
        (bit2rack.verify, "overrides", [None, [("tma.x", 1)], {3: 4}]),
        (bit2rack.verify, "test", [["directed"], None]),
        (bit2rack.verify, "progress", [3, "print"]),
        (bit2rack.gemm, "a", [None, [["1"]], [[1.0], [1.0, 2.0]], X * 1j]),
        (encode, "values", [None, "1.5", [1.0, None], 1j, [10**400]]),
        (encode, "fmt", ["bf16"]),
        (decode, "codes", [1.5, math.nan, [2**70]]),
        (cast, "values", [[[1.0]], np.ones(()), np.ones((0, 4))]),
    ],
)
def test_a_near_miss_is_refused_by_name(function, name, values):
    for value in values:
        with pytest.raises(InputError, match=f"^{name} must be "):
            function(**{name: value})


def test_numpy_scalars_whole_floats_paths_and_generators_still_work(tmp_path):
    plain = bit2rack.estimate(model="llama-3.1-8b", isl=512, tp=2, acceptance=0.5, queue=True)
    other = bit2rack.estimate(
        model=Path("llama-3.1-8b"), isl=512.0, tp=np.array([2], np.int32), acceptance=Decimal("0.5"), queue=np.True_
    )
    assert other == plain
    overrides = (each for each in ["tensor_core.k_fp4=64"])
    result = bit2rack.gemm(
        X.tolist(), X.astype(ml_dtypes.bfloat16), overrides=overrides, progress=None, output=tmp_path / "d.npy"
    )
    assert np.load(result.output) == pytest.approx(np.full((2, 2), 32))
    assert decode(encode(X.astype(ml_dtypes.float8_e4m3fn), E4M3).tolist(), E4M3).tolist() == X.tolist()


@pytest.mark.parametrize("q", [None, "1", [[1.0], [1.0, 2.0]]])
def test_a_tensor_in_a_dictionary_is_checked_too(q):
    with pytest.raises(InputError, match=r"^q must be "):
        bit2rack.attention({"q": q, "k": X, "v": X})


def test_an_unknown_rounding_is_refused_and_each_known_one_differs():
    with pytest.raises(InputError, match="unknown rounding 'nearest'; did you mean 'nearest_even'"):
        encode(1.0, BF16, "nearest")
    assert [int(encode(1.007, BF16, name)) for name in ("nearest_even", "toward_zero")] == [0x3F81, 0x3F80]
