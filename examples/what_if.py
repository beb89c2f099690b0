"""From a block's parameter to tokens per second: what do more or fewer exp lanes buy at a long context?

Each row builds the RTL with that many lanes, measures it in simulation, and hands the cycles to the rack model.
Run it as `python what_if.py [LANES...]`.
"""

import sys

import bit2rack

WORKLOAD = {"model": "llama-3.1-70b", "system": "vr-nvl72", "isl": 65536, "osl": 256, "concurrency": 16, "tp": 4}


def main() -> None:
    print(f"{'lanes':>5} {'BF16 exp/cycle':>15} {'TTFT ms':>10} {'tokens/s/GPU':>13}")
    for lanes in sys.argv[1:] or ["1", "2", "4", "8", "16"]:
        blocks = bit2rack.characterize("exp_unit", overrides={"exp_unit.lanes": lanes})
        rack = bit2rack.estimate(**WORKLOAD, blocks=blocks)
        rate = blocks.blocks["exp_unit"].rates["bf16_results_per_cycle"]
        print(f"{lanes:>5} {rate:>15g} {rack.ttft_ms:>10.0f} {rack.tokens_per_s_per_gpu:>13.1f}")


if __name__ == "__main__":
    main()
