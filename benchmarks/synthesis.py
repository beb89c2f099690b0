"""The tables of docs/synthesis.md. Every result also goes into the JSON file that is named, with the targets missed."""

import sys
from pathlib import Path

from pydantic_core import to_json

from bit2rack import synth
from bit2rack.common.files import write_text
from bit2rack.common.presets import Design
from bit2rack.tb.catalog import bench_for
from bit2rack.tb.synth.api import SynthResult
from bit2rack.tb.synth.targets import MXFP4_CELL, missed_targets

Build = tuple[str, dict]

PLACED: list[Build] = [("nvfp4_mac", MXFP4_CELL), ("sparse_decompressor", {}), ("exp_unit", {"lanes": 1})]
FP8_CELL = {"family": "fp8", "rows": 1, "cols": 1}
DOUBLED_K = {
    "FP4, `nvfp4_mac`, 64 to 128": ("nvfp4_mac", {"k": 64}, {}),
    "FP8, 1 x 1 `tensor_core`, 32 to 64": ("tensor_core", FP8_CELL | {"k_fp8": 32}, FP8_CELL),
}


def every_variant() -> list[Build]:
    design = Design.of()
    benches = {block: bench_for(design, block, full_size=True) for block in design.blocks}
    return [(block, variant.variant_settings()) for block, bench in benches.items() for variant in bench.variants()]


def name_of(block: str, settings: dict) -> str:
    return " ".join([block, *(key if value is True else f"{key}={value}" for key, value in settings.items() if value)])


def row(name: str, result: SynthResult) -> str:
    placed = result.placement
    clock = "" if placed is None else placed.clock_mhz or "doesn't fit"
    figures = (result.luts, result.flip_flops, result.block_ram_kbits, result.gates, result.logic_depth)
    return f"| `{name}` | {result.size}, {result.method} | {' | '.join(f'{each:,}' for each in figures)} | {clock} |"


def main(output: Path) -> int:
    results: dict[str, SynthResult] = {}

    def measure(block: str, settings: dict, *, place: bool = False) -> SynthResult:
        if (name := name_of(block, settings)) not in results:
            results[name] = synth(block, overrides={f"{block}.{k}": v for k, v in settings.items()}, place=place)
            print(row(name, results[name]), flush=True)
        return results[name]

    print(
        "| Build | Size, method | LUTs | Flip-flops | Block RAM, Kb | Gates | Depth | ECP5, MHz |"
        + "\n"
        + "|---" * 8
        + "|"
    )
    for build in PLACED:
        measure(*build, place=True)
    for build in every_variant():
        measure(*build)
    lines = ["", "| K doubled | Rounding | LUTs | Flip-flops | Gates |", "|---" * 5 + "|"]
    for label, (block, single, double) in DOUBLED_K.items():
        before = measure(block, single)
        for rounding, settings in (("chained", double), ("fused", double | {"fused": True})):
            after = measure(block, settings)
            ratios = (getattr(after, key) / getattr(before, key) for key in ("luts", "flip_flops", "gates"))
            lines.append(f"| {label} | {rounding} | {' | '.join(f'{ratio:.2f}x' for ratio in ratios)} |")

    missed = missed_targets(results)
    write_text(output, to_json({"builds": results, "missed": missed}, indent=2).decode() + "\n")
    print("\n".join([*lines, "", *(f"MISSED: {miss}" for miss in missed)]))
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
