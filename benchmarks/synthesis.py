"""The tables of docs/verification/synthesis.md.

Every result also goes into the JSON file that is named, with the targets missed.
"""

import sys
from pathlib import Path

from pydantic_core import to_json

from bit2rack import synth
from bit2rack.common.files import write_text
from bit2rack.common.presets import Design, overrides_for
from bit2rack.tb.catalog import BENCHES
from bit2rack.tb.env.sizes import Settings
from bit2rack.tb.synth.results import SynthesisSignoff, SynthResult
from bit2rack.tb.synth.targets import missed_targets


def name_of(block: str, settings: Settings) -> str:
    return " ".join([block, *(key if value is True else f"{key}={value}" for key, value in settings.items() if value)])


def row(name: str, result: SynthResult) -> str:
    placed = result.placement
    clock = "" if placed is None else placed.clock_mhz or "doesn't fit"
    figures = (result.luts, result.flip_flops, result.block_ram_kbits, result.gates, result.logic_depth)
    return f"| `{name}` | {result.size}, {result.method} | {' | '.join(f'{each:,}' for each in figures)} | {clock} |"


def main(output: Path) -> int:
    results: dict[str, SynthResult] = {}

    def measure(block: str, settings: Settings, *, place: bool = False) -> SynthResult:
        if (name := name_of(block, settings)) not in results:
            results[name] = synth(block, overrides=overrides_for(block, settings), place=place)
            print(row(name, results[name]), flush=True)
        return results[name]

    print("| Build | Size, method | LUTs | Flip-flops | Block RAM, Kb | Gates | Depth | ECP5, MHz |")
    print("|---" * 8 + "|")
    for block, bench in BENCHES.items():
        for settings in bench.synthesis.placed:
            measure(block, settings, place=True)
    for block, bench in BENCHES.items():
        for variant in bench.of(Design.of(), full_size=True).variants():
            measure(block, variant.variant_settings())
    lines = ["", "| K doubled | Rounding | LUTs | Flip-flops | Gates |", "|---" * 5 + "|"]
    for block, bench in BENCHES.items():
        if (pair := bench.synthesis.doubled_k) is None:
            continue
        before = measure(block, pair.single)
        for rounding, settings in (("chained", pair.double), ("fused", {**pair.double, "fused": True})):
            after = measure(block, settings)
            ratios = (getattr(after, key) / getattr(before, key) for key in ("luts", "flip_flops", "gates"))
            lines.append(f"| {pair.label} | {rounding} | {' | '.join(f'{ratio:.2f}x' for ratio in ratios)} |")

    missed = missed_targets(results)
    write_text(output, to_json(SynthesisSignoff(results, missed), indent=2).decode() + "\n")
    print("\n".join([*lines, "", *(f"MISSED: {miss}" for miss in missed)]))
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
