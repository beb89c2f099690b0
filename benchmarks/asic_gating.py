"""The table of docs/verification/asic.md on gating: what Rubin's blocks spend at full use, half use and idle."""

from bit2rack.common.presets import Design
from bit2rack.tb.synth.asic.priced import flow_of, priced_builds

BUILDS = ("tensor_core.fp4", "tensor_core.16bit", "exp_unit", "softmax", "sparse_compressor")


def main() -> None:
    print("| Build | Area, um^2 | Period, ps | Full use, pJ an operation | Half use | Idle, pJ a cycle |")
    print("|---" * 6 + "|")
    for name in BUILDS:
        flow, workload = flow_of(priced_builds(Design.of())[name])
        full, half = flow.power(workload), flow.power(workload, idle=0.5)
        energies = " | ".join(f"{pj:.3g}" for pj in (full.pj_per_op(), half.pj_per_op(), full.idle_pj_per_cycle))
        print(f"| `{name}` | {flow.area_um2:,.0f} | {flow.path.period_ps:,.0f} | {energies} |", flush=True)


if __name__ == "__main__":
    main()
