"""The builds that a block's mutants are spread over: small, but with every mechanism of the preset's."""

from contextlib import suppress

from ...common.errors import InputError
from ...common.presets import Design, Setting
from ..catalog import BENCHES, bench_for
from ..env.bench import Bench

_ONE_CELL = {"rows": 1, "cols": 1}
# A block that is not here is mutated at its everyday size.
_BUILDS: dict[str, list[dict[str, Setting]]] = {
    "tensor_core": [
        {"family": "fp4", "sparse": True, "k_fp4_sparse": 128},
        {"family": "fp8", "k_fp8": 32, **_ONE_CELL},
        {"family": "16bit", **_ONE_CELL},
        {"family": "tf32", "sparse": True, **_ONE_CELL},
    ],
    "sparse_compressor": [{"lanes": 8}],
    "sparse_decompressor": [{"lanes": 8}],
    "exp_unit": [{"lanes": 2}],
    "softmax": [
        {"tile": 4, "sum_bits": 6, "sparse": True, "exp_unit.lanes": 1},
        {"tile": 4, "sum_bits": 6, "exp_format": "fp32", "exp_unit.lanes": 2},
    ],
    "attention": [{"sparse": True, "exp_unit.lanes": 2}],
}
TOO_LARGE_TO_FLATTEN = ("attention",)
"""These get no proof over the whole block."""


def inner_modules(block: str) -> list[str]:
    """What belongs to another block is mutated under that block's bench, which alone can reach all of it."""
    return [*BENCHES, *["exp_lane"] * (block != "exp_unit")]


def builds_of(design: Design, block: str) -> list[Bench]:
    """What the user has set holds in each, and a build that the preset or those settings rule out is dropped."""
    benches = {}
    for settings in _BUILDS.get(block, []):
        small = {key if "." in key else f"{block}.{key}": value for key, value in settings.items()}
        with suppress(InputError):
            bench = bench_for(Design(design.preset, small | dict(design.overrides)), block)
            benches.setdefault(bench.parameters, bench)
    return list(benches.values()) or [bench_for(design, block)]
