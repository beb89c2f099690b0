"""What launches and Rubin's mechanisms are worth in a step. Prints the tables of timeline.md and search.md."""

from typing import Any

from bit2rack import ablate, estimate
from bit2rack.system_model.costs.settings import LAUNCHES
from bit2rack.system_model.inference.time_sources import FITTED_PARTS

MODEL = "deepseek-r1"
ONE_USER: dict[str, Any] = {"tp": 8, "concurrency": 1, "isl": 1024}
LOADS: list[dict[str, Any]] = [
    {"attn_dp": 16, "concurrency": 512},
    {"attn_dp": 16, "concurrency": 64, "isl": 131072},
    ONE_USER,
]
SEARCH: dict[str, Any] = {"search": True, "max_ttft_ms": 2000, "max_tpot_ms": 20}


def flags(options: dict[str, Any]) -> str:
    words = (f"--{name.replace('_', '-')}" + f" {value}" * (value is not True) for name, value in options.items())
    return f"`{' '.join(words)}`"


def launches() -> None:
    print(f"| `--launch` | {' | '.join(map(flags, LOADS))} |\n{'|---' * (len(LOADS) + 1)}|")
    for launch in LAUNCHES:
        cells = []
        for result in (estimate(model=MODEL, launch=launch, **load) for load in LOADS):
            assert result.time_from
            cells.append(f"{result.tpot_ms:.2f} ({' / '.join(f'{100 * x:.0f}' for x in result.time_from.values())})")
        print(f"| `{launch}` | {' | '.join(cells)} |")


def fitted_parts() -> None:
    parts = estimate(model=MODEL, **ONE_USER).breakdown
    print("\n| Entry | ms |\n|---|---|")
    fitted = [(parts[key], name) for name in (*FITTED_PARTS, "host") if (key := f"decode.{name}") in parts]
    for ms, name in sorted(fitted, reverse=True):
        print(f"| `{name}` | {ms:.2f} |")


def mechanisms() -> None:
    columns = [ablate(model=MODEL, **load) for load in LOADS] + [ablate(model=MODEL, **LOADS[0], **SEARCH)]
    print(f"\n| Mechanism | {' | '.join(map(flags, (*LOADS, SEARCH)))} |\n{'|---' * (len(columns) + 1)}|")
    for *fixed, best in zip(*((*each.mechanisms, each.together) for each in columns), strict=True):
        cells = [f"{each.ttft_ratio:.2f} / {each.tpot_ratio:.2f} / {each.throughput_ratio:.2f}" for each in fixed]
        print(f"| `{best.name}` | {' | '.join(cells)} | {best.best_throughput_ratio:.2f} |")


if __name__ == "__main__":
    launches()
    fitted_parts()
    mechanisms()
