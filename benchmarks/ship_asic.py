"""Measure every preset's priced builds on the generic library, and rewrite common/asic."""

from bit2rack.common.asic_figures import SHIPPED_FOLDER, AsicFile
from bit2rack.common.files import write_text
from bit2rack.common.presets import PRESETS, Design
from bit2rack.tb.synth.asic.priced import measure_afresh, priced_builds


def main() -> None:
    print(
        "| Preset | Build | Area, um^2 | Period, ps | pJ an operation | Idle, pJ a cycle |", "|---" * 6 + "|", sep="\n"
    )
    for preset in PRESETS:
        builds = {}
        for name, build in priced_builds(Design.of(preset)).items():
            builds[name] = each = measure_afresh(build)
            figures = (
                f"{each.area_um2:,.0f} | {each.period_ps:,.0f} | {each.pj_per_op:.3g} | {each.idle_pj_per_cycle:.3g}"
            )
            print(f"| {preset} | `{name}` | {figures} |", flush=True)
        write_text(SHIPPED_FOLDER / f"{preset}.json", AsicFile(builds=builds).model_dump_json(indent=2) + "\n")


if __name__ == "__main__":
    main()
