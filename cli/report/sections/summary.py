"""The headline figures, and what a reader must know before quoting them."""

from math import inf

from ..content import Section, Tile, figure
from ..study import Study
from .verification import status_tile

_CAVEATS = (
    "Rubin is extrapolated. No Rubin GPU was measured for the shipped calibration: its figures rest on NVIDIA's "
    "preliminary ones, on this project's RTL, and on constants fitted to Blackwell.",
    "A GPU's watts are fitted to measurements of Hopper and Blackwell, and Rubin's are extrapolated from those. The "
    "watts of hosts, switches and supplies are assumed.",
    "bit2rack is not affiliated with or endorsed by NVIDIA.",
)


def build(study: Study) -> Section:
    name, swept, status = study.chosen.name, study.chosen.swept, status_tile(study)
    if not (swept and swept.best and swept.best_estimate):
        title = f"{study.model_name} has no deployment on {name}"
        notes = [*study.summary_notes, *_CAVEATS]
        return Section(title, f"Why: {study.chosen.why_not}.", [status], notes=notes, tone="absent")
    best, fastest, explained = swept.best, swept.frontier[0], swept.best_estimate
    tiles = [
        Tile(
            figure(best.tokens_per_s_per_gpu),
            "tokens/s per GPU",
            f"at {figure(best.tokens_per_s_per_user)} per user, TTFT {figure(best.ttft_ms)} ms",
        ),
        Tile(figure(fastest.tokens_per_s_per_user), "tokens/s per user", "on the fastest deployment"),
        Tile(figure(best.tokens_per_joule), "tokens per joule", f"at peak throughput; {explained.power_status} power"),
        status,
    ]
    rack_tokens_per_s = float(f"{best.tokens_per_s_per_gpu * swept.gpus:.3g}")
    title = f"{swept.gpus:,} GPUs serve up to about {figure(rack_tokens_per_s)} tokens/s in {swept.dtype}"
    if min(study.options.max_ttft_ms, study.options.max_tpot_ms) < inf:
        title += " within the limits"
    changed = study.changed_blocks
    notes = [f"{name}'s blocks are not the shipped ones: {', '.join(changed)} changed."] if changed else []
    if best.gpus_used < swept.gpus:
        notes.append(f"The peak uses {best.gpus_used:,} of the {swept.gpus:,} GPUs; tokens/s per GPU count them all.")
    return Section(title, tiles=tiles, notes=[*notes, *study.summary_notes, *_CAVEATS])
